"""DuckDB's functions and types as ClickHouse spells them. What is not here never reaches ClickHouse."""

# The first argument is made nullable, so that no rows give null and not zero.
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

_ALIKE = (
    *("abs", "ceil", "coalesce", "dense_rank", "exp", "floor", "greatest", "if", "ifnull", "least", "ln", "nullif"),
    *("pow", "rank", "replace", "round", "row_number", "sqrt"),
)

# `{all}` stands for every argument.
FUNCTIONS = {
    **{name: f"{name}({{all}})" for name in _ALIKE},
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
