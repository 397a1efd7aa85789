"""Schemas for test_constraints.py."""

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
TEXT = {"type": "string"}
WHOLE = {"type": "integer"}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def several(schema):
    return {"type": "array", "items": schema, "minItems": 6, "maxItems": 8}


VALID = {
    "anything": {},
    "any object": {"type": "object", "minProperties": 1},
    "scalars": several({"type": ["null", "boolean", "number", "string"]}),
    "as Pydantic writes": {
        "$defs": {
            "Cat": record(kind={"const": "cat", "type": "string"}, lives={"type": "integer", "minimum": 0}),
            "Dog": record(kind={"const": "dog", "type": "string"}, size={"$ref": "#/$defs/Size", "default": "S"}),
            "Size": {"enum": ["S", "M"], "title": "Size", "type": "string"},
        },
        "title": "Owner",
        **record(
            name={"type": "string", "minLength": 1, "maxLength": 12, "description": "In full"},
            pet={
                "oneOf": [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Dog"}],
                "discriminator": {"propertyName": "kind"},
            },
            note={"anyOf": [TEXT, {"type": "null"}], "default": None},
            pair={"type": "array", "prefixItems": [WHOLE, TEXT], "minItems": 2, "maxItems": 2},
            counts={"type": "object", "additionalProperties": WHOLE},
            page={"type": "string", "format": "uri", "minLength": 1, "maxLength": 2083},
            price={"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"},
        ),
    },
    "as zod writes": {
        "$schema": DRAFT_7,
        "additionalProperties": False,
        **record(
            id={"type": "integer", "minimum": -9007199254740991, "maximum": 9007199254740991},
            tag={"type": "string", "format": "starts_with", "pattern": "^a:.*"},
            code={"type": "string", "pattern": r"^(?!\.)(?!.*\.\.)[a.]{1,6}$"},
            maybe={"anyOf": [{"not": {}}, {"type": "boolean"}]},
            pair={"type": "array", "items": [WHOLE, {"$ref": "#/properties/maybe"}], "additionalItems": False},
            table={"type": "object", "propertyNames": {"enum": ["a", "b"]}, "additionalProperties": WHOLE},
        ),
    },
    "a tree": {"type": "object", "properties": {"left": {"$ref": "#"}, "leaf": {"type": "null"}}},
    "merged objects": {
        "allOf": [record(a={"minimum": 3}), record(a={"type": "integer", "maximum": 5}, b=TEXT)],
        "required": ["c"],
    },
    "closed by one part": {
        "allOf": [{"properties": {"a": WHOLE}, "additionalProperties": False}, {"properties": {"b": {}}}]
    },
    "beside $ref": several({"$ref": "#/$defs/a~1b%20c", "maximum": 2}) | {"$defs": {"a/b c": WHOLE | {"minimum": -2}}},
    "beside enum": several({"enum": [1, 2.5, 30, "a", "abc", None, {"a": 1}, [1]], "maximum": 3, "maxLength": 2}),
    "beside const": several({"anyOf": [{"const": 1}, {"const": "a"}], "type": "string"}),
    "beside anyOf": {"properties": {"a": WHOLE, "b": WHOLE}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
    "apart by range": several({"type": "integer", "oneOf": [{"maximum": 0}, {"exclusiveMinimum": 0}]}),
    "whole numbers": several({"type": "integer", "exclusiveMinimum": -12.5, "exclusiveMaximum": 103}),
    "fractions": several({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.25}),
    "negative fractions": several({"minimum": -10.05, "maximum": -9.995}),
    "huge numbers": {"type": "number", "minimum": 1e25},
    "draft 4": several({"type": "integer", "minimum": 0, "exclusiveMinimum": True, "maximum": 1})
    | {"$schema": DRAFT_4},
    "multiples": several({"type": "integer", "multipleOf": 7, "minimum": 10, "maximum": 100000}),
    "quarters": several({"type": "number", "multipleOf": 0.25, "minimum": -3, "maximum": 3}),
    "short strings": several({"type": "string", "minLength": 2, "maxLength": 4}),
    "exact strings": {"type": "string", "minLength": 20, "maxLength": 20},
    "long strings": {"type": "string", "minLength": 3, "maxLength": 5000},
    "patterns with escapes": several({"type": "string", "pattern": '^["\\\\\n\t\u0001é]{3}$'}),
    "a pattern anywhere": several({"type": "string", "pattern": "[0-9]", "minLength": 2, "maxLength": 3}),
    "awkward names": record(**{'a"b': WHOLE, "é\n": WHOLE, "": WHOLE, "type": {"const": '"\\\u0000'}}),
    "other names": {
        "properties": {"a": {"const": 1}},
        "propertyNames": {"pattern": "^[ab1]$"},
        "patternProperties": {"^[0-9]": {"type": "null"}},
        "additionalProperties": {"type": "boolean"},
        "minProperties": 2,
    },
    "counted properties": several(
        {"properties": {name: {"const": 0} for name in "abcd"}, "minProperties": 2, "maxProperties": 3}
    ),
    "an impossible property": {"properties": {"a": False, "b": {"minimum": 2, "maximum": 1}, "c": WHOLE}},
    "counted items": {"prefixItems": [{"const": 1}, {"const": 2}], "items": {"const": 3}, "minItems": 3, "maxItems": 4},
    "no other items": {"prefixItems": [{"const": 1}], "unevaluatedItems": False, "uniqueItems": False},
}

REFUSED = [
    *[
        (record(a={keyword: value}), f"{keyword} at #/properties/a cannot be enforced")
        for keyword, value in {
            "not": TEXT,
            "if": TEXT,
            "then": TEXT,
            "else": TEXT,
            "contains": TEXT,
            "minContains": 1,
            "maxContains": 1,
            "uniqueItems": True,
            "dependencies": {},
            "dependentRequired": {},
            "dependentSchemas": {},
            "$dynamicRef": "#a",
            "$ref": "other.json",
            "format": "colour",
            "pattern": "(a",
            "patternProperties": {r"\p{L}": {}},
            "multipleOf": 0.123456,
            "minProperties": 2,
            "oneOf": [WHOLE, {"type": "number"}],
        }.items()
    ],
    ({"$ref": "#/$defs/a", "$defs": {"a": {"items": {"if": {}}}}}, "if at #/$defs/a/items cannot"),
    ({"allOf": [{}], "unevaluatedProperties": False}, "unevaluatedProperties at # cannot"),
    ({"$ref": "#/$defs/a"}, "#/$defs/a is not in the schema"),
    ({"anyOf": [{"$ref": "#"}]}, "circle"),
    ({"type": "text"}, "#/type must be"),
    ({"minLength": -1}, "#/minLength must be"),
    (record(a={"required": True}), "#/properties/a/required must be"),
    (record(a={"type": "string", "enum": [1]}), "no value is valid"),
    ([], "must be an object"),
]
