"""Translating a query from DuckDB's SQL to ClickHouse's, with the same meaning.

Only the syntax, functions and types that are listed here reach ClickHouse. Stars and USING are expanded and each column
is qualified with its table, since the two engines resolve names differently.
"""

import functools
import itertools
import re
import string
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, cast

from sqlglot import exp
from sqlglot.dialects import ClickHouse, DuckDB
from sqlglot.errors import ErrorLevel, SqlglotError
from sqlglot.generator import Generator
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import traverse_scope
from sqlglot.parsers.duckdb import DuckDBParser
from sqlglot.tokenizer_core import TokenType

from ...core.errors import CheckreinError
from .client import literal, quoted

# The first argument is made nullable, so that an aggregate over no rows is null rather than zero.
AGGREGATES = {
    **{name: f"{name}({{}})" for name in ("count", "sum", "avg", "min", "max")},
    "fsum": "sumKahan({})",
    "favg": "avg({})",
    "any_value": "any({})",
    "arg_min": "argMin({}, {})",
    "arg_max": "argMax({}, {})",
    "arg_max_null": "tupleElement(argMax(tuple({}), {}), 1)",
    "bool_or": "max({})",
    "bool_and": "min({})",
    "count_if": "sum({})",
    "list": "groupArray({})",
    "median": "quantileExactInclusive(0.5)({})",
    "quantile_cont": "quantileExactInclusive({1})({0})",
    "stddev": "stddevSamp({})",
}

_SAME_NAME = (
    *("abs", "ceil", "coalesce", "dense_rank", "exp", "floor", "greatest", "if", "ifnull", "least", "ln", "nullif"),
    *("pow", "rank", "replace", "round", "row_number", "sqrt"),
)

# `{all}` stands for every argument.
FUNCTIONS = {
    **{name: f"{name}({{all}})" for name in _SAME_NAME},
    "concat": "arrayStringConcat([{all}])",
    "contains": "(position({}, {}) > 0)",
    "date_trunc": "toDateTime64(dateTrunc({}, {}), 6, 'UTC')",
    "ends_with": "endsWith({}, {})",
    "left": "leftUTF8({}, {})",
    "length": "lengthUTF8({})",
    "list_contains": "has({}, {})",
    "list_filter": "arrayFilter({1}, {0})",
    "lower": "lowerUTF8({})",
    "make_timestamp": "fromUnixTimestamp64Micro({}, 'UTC')",
    "md5_number_lower": "reinterpretAsUInt64(substring(MD5({}), 9, 8))",
    "md5_number_upper": "reinterpretAsUInt64(substring(MD5({}), 1, 8))",
    "now": "now64(6, 'UTC')",
    "regexp_extract": "regexpExtract({}, {}, {})",
    "regexp_matches": "match({}, {})",
    "regexp_replace": "replaceRegexpAll({}, {}, {})",
    "split_part": "if({0} IS NULL, NULL, splitByString({1}, ifNull({0}, ''))[{2}])",
    "starts_with": "startsWith({}, {})",
    "strftime": "formatDateTime({}, replaceAll({}, '%M', '%i'))",
    "strlen": "length({})",
    "substring": "substringUTF8({all})",
    "timezone": "toTimeZone({1}, {0})",
    "to_timestamp": "toDateTime64({}, 6, 'UTC')",
    "upper": "upperUTF8({})",
}

JSON_TEXT = "if(JSONType({0}) = 'String', JSONExtractString({0}), nullIf(nullIf(JSONExtractRaw({0}), ''), 'null'))"

TYPES = {
    "BIGINT": "Int64",
    "BOOLEAN": "Bool",
    "DATE": "Date32",
    "DOUBLE": "Float64",
    "INT": "Int32",
    "JSON": "String",
    "TEXT": "String",
    "TIMESTAMPNTZ": "DateTime64(6, 'UTC')",
}


# The only syntax that a query may use.
_SYNTAX = (
    *(exp.Select, exp.SetOperation, exp.Subquery, exp.With, exp.CTE, exp.From, exp.Join, exp.Table, exp.TableAlias),
    *(exp.Where, exp.Group, exp.Having, exp.Qualify, exp.Order, exp.Ordered, exp.Limit, exp.Offset, exp.Distinct),
    *(exp.Alias, exp.Column, exp.Identifier, exp.Star, exp.Literal, exp.Boolean, exp.Null, exp.Tuple, exp.Array),
    *(exp.Paren, exp.Not, exp.Neg, exp.And, exp.Or, exp.Is, exp.In, exp.Between, exp.Like, exp.ILike, exp.Exists),
    *(exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Case, exp.If),
    *(exp.Add, exp.Sub, exp.Mul, exp.Div, exp.IntDiv, exp.Mod, exp.Pow, exp.BitwiseLeftShift, exp.DPipe),
    *(exp.Anonymous, exp.Coalesce, exp.Filter, exp.Window, exp.WindowSpec, exp.Lambda, exp.Interval, exp.Var),
    *(exp.AnonymousAggFunc, exp.Cast, exp.DataType, exp.JSONExtractScalar, exp.JSONPath, exp.JSONPathPart),
)
_TABLE_MARK = "\0"  # cannot occur in a quoted string or name


class _Parser(DuckDBParser):
    """A DuckDB parser that keeps each function's name as it was written."""

    FUNCTIONS: ClassVar = {}
    FUNCTION_PARSERS: ClassVar = {"CAST": DuckDBParser.FUNCTION_PARSERS["CAST"]}


def parse(query: str, parameters: Sequence[Any] = ()) -> list[exp.Expr]:
    """Parse a query into statements, with the parameters substituted."""
    values = {f"?{number}": value for number, value in enumerate(parameters)}

    def filled(node: exp.Expr) -> exp.Expr:
        return exp.convert(values[node.name]) if isinstance(node, exp.Column) and node.name in values else node

    return [statement.transform(filled) if values else statement for statement in _parse(query)]


@functools.lru_cache(maxsize=128)
def _parse(query: str) -> list[exp.Expr]:
    tokens, numbers = DuckDB().tokenize(query), itertools.count()
    for token in tokens:
        if token.token_type == TokenType.PLACEHOLDER:
            token.token_type, token.text = TokenType.VAR, f"?{next(numbers)}"
    try:
        return [statement for statement in _Parser(dialect="duckdb").parse(tokens, query) if statement]
    except SqlglotError as error:
        raise _refusal("this form of query") from error


def tables_of(query: exp.Expr) -> set[str]:
    """Return the names of the tables that a query reads, leaving out its own CTEs.

    A table function or a qualified name, such as `db.table`, is returned as its SQL text.
    """
    return {
        table.name.lower() if isinstance(table.this, exp.Identifier) and not table.db else table.sql()
        for scope in traverse_scope(query)
        for table in scope.tables
        if table.db or table.name not in scope.cte_sources
    }


def translate(query: exp.Expr, columns: Mapping[str, Sequence[str]], sources: Mapping[str, str]) -> str:
    """Translate a parsed DuckDB query to ClickHouse's SQL.

    `columns` has each table's column names. `sources` has the ClickHouse table or subquery to write in place of each
    table.
    """
    parts = _translate(query, tuple((table, tuple(names)) for table, names in columns.items())).split(_TABLE_MARK)
    return "".join(sources[part] if place % 2 else part for place, part in enumerate(parts))


@functools.lru_cache(maxsize=128)
def _translate(query: exp.Expr, columns: tuple[tuple[str, tuple[str, ...]], ...]) -> str:
    query = query.copy()
    for start in list(query.find_all(exp.From)):  # in a FROM-first query, joins are attached to a table
        for join in start.this.args.pop("joins", None) or ():
            cast(exp.Expr, start.parent).append("joins", join)
    for join in query.find_all(exp.Join):
        if join.kind in ("SEMI", "ANTI") or join.method == "ASOF":
            join.set("side", "LEFT" if join.kind else None)
    for call in list(query.find_all(exp.Anonymous)):  # within an aggregate, a name is a column, not an alias
        if call.name.lower() in AGGREGATES:
            call.replace(exp.AnonymousAggFunc(this=call.name, expressions=call.expressions))
    schema: dict[str, object] = {table: dict.fromkeys(names, "unknown") for table, names in columns}
    try:
        query = qualify(query, dialect="duckdb", schema=schema, validate_qualify_columns=False)
        own = {cte.alias for cte in query.find_all(exp.CTE)}
        for scope in traverse_scope(query):
            for table in scope.tables:
                if table.name in schema and table.name not in scope.cte_sources:
                    table.meta["source"] = f"{_TABLE_MARK}{table.name}{_TABLE_MARK}"
        for node in query.walk():
            if not isinstance(node, _SYNTAX) or (isinstance(node, exp.Var) and not node.name.isidentifier()):
                raise _refusal(node.sql("duckdb"))
            if isinstance(node, exp.Table):
                has_more = node.db or node.args.get("joins") or node.alias_column_names
                if has_more or not (node.meta.get("source") or node.name in own):
                    raise _refusal(node.sql("duckdb"))
        return _Writer(dialect=ClickHouse, comments=False, unsupported_level=ErrorLevel.RAISE).generate(query)
    except SqlglotError as error:
        raise _refusal(f"this query ({error})") from error


def _refusal(what: str) -> CheckreinError:
    return CheckreinError(f"A store in ClickHouse cannot run {what}. Write it another way, or query an export.")


class _Writer(Generator):
    """The generator of ClickHouse's SQL."""

    TRANSFORMS: ClassVar = {
        **Generator.TRANSFORMS,
        exp.AnonymousAggFunc: lambda self, e: self.anonymous_sql(e),
        exp.Array: lambda self, e: f"[{self.expressions(e, flat=True)}]",
        exp.BitwiseLeftShift: lambda self, e: f"bitShiftLeft(toInt64({self.sql(e.left)}), {self.sql(e.right)})",
        exp.Div: lambda self, e: f"{self.sql(e.left)} / {self.sql(e.right)}",
        exp.IntDiv: lambda self, e: f"intDiv({self.sql(e.left)}, {self.sql(e.right)})",
        exp.JSONExtractScalar: lambda self, e: self.json_text(e.this, e.expression),
        exp.Lambda: lambda self, e: f"({self.expressions(e, flat=True)}) -> {self.sql(e.this)}",
        exp.Pow: lambda self, e: f"pow({self.sql(e.left)}, {self.sql(e.right)})",
    }
    EXCEPT_INTERSECT_SUPPORT_ALL_CLAUSE = True

    def identifier_sql(self, expression: exp.Identifier) -> str:
        return quoted(expression.name)

    def literal_sql(self, expression: exp.Literal) -> str:
        return literal(expression.name) if expression.is_string else expression.name

    def table_sql(self, expression: exp.Table, sep: str = " AS ") -> str:
        source = expression.meta.get("source") or quoted(expression.name)
        return f"{source} AS {quoted(expression.alias_or_name)}"

    def cte_sql(self, expression: exp.CTE) -> str:
        return f"{quoted(expression.alias)} AS ({self.sql(expression.this)})"

    def join_sql(self, expression: exp.Join, join_op: str | None = None) -> str:
        if expression.method == "ASOF":  # ClickHouse also requires an equality
            on = expression.args["on"]
            left, right = self.sql(on.left), self.sql(on.right)
            return f" ASOF JOIN {self.sql(expression.this)} ON {left} * 0 = {right} * 0 AND {self.sql(on)}"
        return super().join_sql(expression, join_op)

    def cast_sql(self, expression: exp.Cast, safe_prefix: str | None = None) -> str:
        if not (kind := TYPES.get(expression.to.this.name)):
            raise _refusal(f"a cast to {expression.to.sql('duckdb')}")
        value = self.sql(expression.this)
        if kind.startswith("Int"):  # DuckDB rounds a fraction, which ClickHouse would truncate
            value = f"round(CAST({value} AS Nullable(Decimal(38, 9))))"
        return f"CAST({value} AS Nullable({kind}))"

    def is_sql(self, expression: exp.Is) -> str:
        if isinstance(expression.expression, exp.Boolean):
            negation = "NOT " if expression.args.get("negate") else ""
            return f"({negation}ifNull({self.sql(expression.left)} = {self.sql(expression.right)}, false))"
        return f"({super().is_sql(expression)})"

    def in_sql(self, expression: exp.In) -> str:
        """Write `x IN (a, b)` as `x = a OR x = b`, because ClickHouse would read a name in the list as a table."""
        if expression.args.get("query"):
            return super().in_sql(expression)
        if not expression.expressions:
            raise _refusal(expression.sql("duckdb"))
        return f"({' OR '.join(f'{self.sql(expression.this)} = {self.sql(each)}' for each in expression.expressions)})"

    def filter_sql(self, expression: exp.Filter) -> str:
        return self.anonymous_sql(expression.this, self.sql(expression.expression.this))

    def anonymous_sql(self, expression: exp.Anonymous, only: str | None = None) -> str:
        name, given = expression.name.lower(), list(expression.expressions)
        if name == "json_extract_string":
            return self.json_text(*given)
        if name == "regexp_replace" and (len(given) != 4 or given.pop() != exp.Literal.string("g")):
            raise _refusal("regexp_replace with any options but 'g'")
        if is_distinct := bool(given) and isinstance(given[0], exp.Distinct):
            given = given[0].expressions
        arguments = ["1" if isinstance(each, exp.Star) else self.sql(each) for each in given]
        if name in AGGREGATES:
            first, *rest = arguments or ["1"]
            first = f"if({only}, {first}, NULL)" if only else f"toNullable({first})"
            arguments = ["DISTINCT " * is_distinct + first, *rest]
        template = AGGREGATES.get(name) or FUNCTIONS.get(name)
        if template is None:
            raise _refusal(f"the function {name}. It supports: {', '.join(sorted(AGGREGATES | FUNCTIONS))}")
        places = [field for _, field, *_ in string.Formatter().parse(template) if field is not None]
        if places != ["all"] and len(arguments) != (places.count("") or len(set(places))):
            raise _refusal(f"{name} with {len(arguments)} arguments")
        return template.format(*arguments, all=", ".join(arguments))

    def json_text(self, value: exp.Expr, path: exp.Expr) -> str:
        if isinstance(path, exp.JSONPath):
            keys = [part.this for part in path.expressions[1:]]
        elif path.is_string and path.name.startswith("/"):
            keys = [key.replace("~1", "/").replace("~0", "~") for key in path.name.split("/")[1:]]
        elif path.is_string and re.fullmatch(r"\$(\.\w+)*|[^$].*", path.name):
            keys = path.name.split(".")[1:] if path.name.startswith("$") else [path.name]
        else:
            raise _refusal(f"the JSON path {path.sql('duckdb')}")
        if not all(isinstance(key, str | int) for key in keys):
            raise _refusal(f"the JSON path {path.sql('duckdb')}")
        steps = [literal(key if isinstance(key, str) else key + (key >= 0)) for key in keys]
        return JSON_TEXT.format(", ".join([f"ifNull({self.sql(value)}, '')", *steps]))

    def set_operation(self, expression: exp.SetOperation) -> str:
        if expression.args.get("by_name"):
            raise _refusal("UNION BY NAME")
        return f"{expression.key.upper()} {'DISTINCT' if expression.args.get('distinct') else 'ALL'}"
