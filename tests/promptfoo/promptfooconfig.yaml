# The agent answers with what follows "Say ".
prompts: ["Say {{text}}"]
providers:
  - id: http
    config:
      url: "{{env.AGENT_URL}}"
      method: POST
      body: {input: "{{prompt}}"}
      transformResponse: text
assertionTemplates:
  polite: {type: icontains, value: please}
defaultTest:
  vars: {city: Paris}
  assert: [{type: not-contains, value: BANNED}]
tests:
  - vars: {text: [Paris, paris, " Paris", BANNED Paris, "Paris, France"]}
    assert: [{type: equals, value: "{{city}}"}]
  - vars: {text: [Paris, Lima]}
    assert: [{type: not-equals, value: Paris}]
  - vars: {text: ['{"a":1.5,"b":[true]}', '{"b": [true], "a": 1.50}', '{"a": 1.5, "b": [1]}', "{"]}
    assert: [{type: equals, value: {a: 1.50, b: [true]}}]
  - vars: {text: ["1", "1.0"]}
    assert: [{type: equals, value: 1.0}]
  - vars: {text: [in Paris, in paris, in Paris BANNED]}
    assert: [{type: contains, value: Paris}]
  - vars: {text: [PLEASE go, go]}
    assert: [{$ref: "#/assertionTemplates/polite"}]
  - vars: {text: [Straße, STRASSE]}
    assert: [{type: not-icontains, value: strasse}]
  - vars: {text: [a 7, A 7, a, none]}
    assert: [{type: contains-all, value: [a, 7]}]
  - vars: {text: [a b, A B, A]}
    assert: [{type: not-icontains-all, value: "a, b"}]
  - vars: {text: ["x, y", x, z]}
    assert: [{type: contains-any, value: '"x, y", z'}]
  - vars: {text: [PARIS, Rome]}
    assert: [{type: icontains-any, value: ["{{city}}", Lima]}]
  - vars: {text: [Yes sir, yes sir, " Yes"]}
    assert: [{type: starts-with, value: "Yes"}]
  - vars: {text: ["42", "42\n\n", "٤٢", x42]}
    assert: [{type: regex, value: '^\d+$'}]
  - vars: {text: [go go, "go\u00a0go", go on]}
    assert: [{type: not-regex, value: '(?<word>\w+)\s\k<word>'}]
  - vars: {text: ['{"a": 1}', "null", NaN, "```json\n{}\n```", "{a: 1}"]}
    assert: [{type: is-json}]
  - vars: {text: ['{"mail": "a@b.co", "n": 0.5}', '{"mail": "a@b"}', '{"mail": "a@b.co", "n": 0.4}', "{}", text]}
    assert:
      - type: is-json
        value: &contact
          type: object
          required: [mail]
          properties: {mail: {type: string, format: email}, n: {type: number, minimum: 0.50}}
  - vars: {text: ['{"mail": "a@b.co"}', "{}", text]}
    assert: [{type: not-is-json, value: *contact}]
  - vars: {text: ['So: {"a": {"b": 1}}.', "So: [1]", "So: {a: 1}", 'So: {"a": 1', 'So: {"a": ]}', none]}
    assert: [{type: contains-json}]
  - vars: {text: ['{"x": 1} {"mail": "a@b.co"}', '{"x": {"mail": "a@b.co"}}', none]}
    assert: [{type: not-contains-json, value: *contact}]
  - vars: {text: [kitten, sitten, sitting]}
    assert: [{type: levenshtein, value: kitten, threshold: 2}]
  - vars: {text: [abcde, abcdef]}
    assert: [{type: not-levenshtein, value: x}]
  - vars: {text: [one, one two, "one  two\nthree", a b c d]}
    assert: [{type: word-count, value: {min: 2, max: 3}}]
  - vars: {text: quick}
    assert: [{type: latency, threshold: 600000}]
  - vars: {text: slow}
    assert: [{type: not-latency, threshold: 600000}]
  - vars: {text: [a, b, b c, a BANNED]}
    threshold: 0.6
    assert: [{type: contains, value: a, weight: 2}, {type: contains, value: b}, {type: contains, value: c}]
  - vars: {text: [a, b]}
    assert: [{type: contains, value: a, metric: A}, {type: contains, value: z, weight: 0}]
  - vars: {text: [a, c]}
    assert:
      - {type: assert-set, threshold: 0.5, assert: [{type: contains, value: a}, {type: contains, value: b}]}
  - vars: {text: [BANNED, fine]}
  - vars: {text: BANNED}
    options: {disableDefaultAsserts: true}
  - vars: {text: "{{city}} {{flag}}", flag: true, order: {items: 3}}
    options: {suffix: " {{order.items}}{{absent}}"}
    assert: [{type: equals, value: "{{ city | upper | title }} true 3"}]
  - file://tests.csv
