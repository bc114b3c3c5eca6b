//! The top level of a JSON Schema for an object: its properties, their types, and `required`.

use std::collections::HashMap;

use idempotency_check::Json;

#[derive(Default)]
pub struct Schema {
    /// `None` if the schema does not list its properties.
    properties: Option<Vec<Property>>,
    required_names: Vec<String>,
}

struct Property {
    name: String,
    /// Empty if any type is allowed.
    types: Vec<String>,
    schema: Json,
}

impl Schema {
    pub fn from_json(schema: &Json) -> Self {
        let properties = schema.field("properties").map(|properties| {
            let fields = properties.fields();
            Vec::from_iter(fields.map(|(name, schema)| Property::new(&name, schema)))
        });
        let allows_additional = schema
            .field("additionalProperties")
            .is_some_and(|value| !value.is_false());
        Self {
            // The schema of a map with arbitrary keys often has an empty `properties`.
            properties: properties
                .filter(|properties| !(properties.is_empty() && allows_additional)),
            required_names: collect_strings(schema.field("required")),
        }
    }

    /// Whether the schema has the property at `path`, such as `order.id`. Returns `None` if the
    /// schema does not list the properties at that level.
    pub fn has_path(&self, path: &str) -> Option<bool> {
        let properties = self.properties.as_ref()?;
        let find_property = |name: &str| properties.iter().find(|property| property.name == name);
        match path.split_once('.') {
            Some((name, subpath)) if find_property(path).is_none() => match find_property(name) {
                Some(property) => Self::from_json(&property.schema).has_path(subpath),
                None => Some(false),
            },
            _ => Some(find_property(path).is_some()),
        }
    }

    /// Lists the properties, as in `"amount" (integer, required), "memo" (string)`.
    pub fn describe_properties(&self) -> String {
        let descriptions = self.properties.iter().flatten().map(|property| {
            let is_required = self.required_names.contains(&property.name);
            let suffix = if is_required { ", required" } else { "" };
            format!("{:?} ({}{suffix})", property.name, property.describe_type())
        });
        Vec::from_iter(descriptions).join(", ")
    }

    /// Describes every missing or mistyped property of `object`. Returns `None` if it is valid.
    pub fn find_violations(&self, object: &Json) -> Option<String> {
        if !object.is_object() {
            return Some("the arguments are not an object".into());
        }
        let values = HashMap::<_, _>::from_iter(object.fields());
        let mut violations = Vec::new();
        for name in &self.required_names {
            if !values.contains_key(name.as_str()) {
                violations.push(format!("{name:?} is missing"));
            }
        }
        for property in self.properties.iter().flatten() {
            if let Some(value) = values.get(property.name.as_str())
                && !property.accepts_value(value)
            {
                let (name, expected_type) = (&property.name, property.describe_type());
                violations.push(format!("{name:?} must be of type {expected_type}"));
            }
        }
        (!violations.is_empty()).then(|| violations.join(", "))
    }
}

impl Property {
    fn new(name: &str, schema: Json) -> Self {
        let mut types = collect_strings(schema.field("type"));
        // OpenAPI allows `null` with the keyword `nullable`.
        let is_nullable = schema.field("nullable").as_ref().is_some_and(Json::is_true);
        if is_nullable && !types.is_empty() {
            types.push("null".into());
        }
        Self {
            name: name.into(),
            types,
            schema,
        }
    }

    fn describe_type(&self) -> String {
        if self.types.is_empty() {
            return "any".into();
        }
        self.types.join(" or ")
    }

    fn accepts_value(&self, value: &Json) -> bool {
        self.types.is_empty()
            || self
                .types
                .iter()
                .any(|type_name| has_type(value, type_name))
    }
}

fn has_type(value: &Json, type_name: &str) -> bool {
    // Models often send an array or an object as a string of JSON, and many servers accept that.
    let parse_embedded_json = || Json::parse("a text", value.string()?.as_bytes()).ok();
    let parse_number = || value.as_str().parse::<f64>();
    match type_name {
        "null" => value.is_null(),
        "boolean" => value.is_true() || value.is_false(),
        "string" => value.is_string(),
        "number" => parse_number().is_ok(),
        "integer" => parse_number().is_ok_and(|number| number.fract() == 0.0),
        "array" => value.is_array() || parse_embedded_json().is_some_and(|json| json.is_array()),
        "object" => value.is_object() || parse_embedded_json().is_some_and(|json| json.is_object()),
        // Only the server can validate a type that JSON Schema does not define.
        _ => true,
    }
}

/// Returns the strings in `value`, which is one string or an array.
fn collect_strings(value: Option<Json>) -> Vec<String> {
    let Some(value) = value else {
        return Vec::new();
    };
    let items = value.items().filter_map(|item| item.string());
    value.string().into_iter().chain(items).collect()
}
