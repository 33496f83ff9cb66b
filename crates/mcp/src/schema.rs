//! Adapts a tool's schema to what every provider takes. They refuse a whole request over one schema.
//!
//! An adapted schema only ever allows more. The server still checks the arguments against its own.

use std::collections::{BTreeMap, BTreeSet};

use basis_tasks_core::Digest;
use serde_json::{Map, Value, json};

type Schema = Map<String, Value>;

const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// What else OpenAI refuses at the top, and a reference, which hides the properties.
const OTHERS_REFUSED_AT_TOP: [&str; 4] = ["$ref", "enum", "const", "not"];
/// Anthropic's limit.
const MAX_ARGUMENT_NAME_BYTES: usize = 64;
/// Of branches to merge, since references may form a cycle.
const MAX_BRANCHES: usize = 256;

#[derive(Default)]
pub(crate) struct Adapted {
    pub schema: Schema,
    /// For the end of the tool's description: what the schema can no longer say.
    pub addendum: String,
    /// The server's name for each argument that has a new one.
    pub renamed: BTreeMap<String, String>,
    /// Each completes "providers refuse …".
    pub changes: BTreeSet<String>,
}

pub(crate) fn adapt(schema: Schema) -> Adapted {
    let mut adapted = Adapted { schema, ..Adapted::default() };
    repair(&mut adapted.schema, &mut adapted.changes);
    adapted.flatten();
    adapted.rename_arguments();
    adapted.schema.insert("type".into(), "object".into());
    adapted.schema.entry("properties").or_insert(json!({}));
    adapted
}

impl Adapted {
    /// Lifts the properties of all branches to the top, and moves the branches to the description.
    fn flatten(&mut self) {
        let whole = Value::from(self.schema.clone());
        let keywords = COMBINATORS.into_iter().chain(OTHERS_REFUSED_AT_TOP);
        let removed: Schema = keywords.filter_map(|keyword| self.schema.remove_entry(keyword)).collect();
        if removed.is_empty() {
            return;
        }
        self.changes.extend(removed.keys().map(|keyword| format!("`{keyword}` at the top")));
        self.addendum = format!("\n\nThe arguments must also match this JSON Schema: {}", json!(removed));

        let (mut forms, mut required) = (BTreeMap::<&str, Vec<&Value>>::new(), BTreeSet::new());
        let mut branches = vec![(&whole, true)];
        for _ in 0..MAX_BRANCHES {
            let Some((branch, always_applies)) = branches.pop() else { break };
            for (name, form) in branch["properties"].as_object().into_iter().flatten() {
                let known = forms.entry(name).or_default();
                known.extend((!known.contains(&form)).then_some(form));
            }
            let names = elements(&branch["required"]).filter_map(Value::as_str);
            required.extend(names.filter(|_| always_applies));
            let target = branch["$ref"].as_str().and_then(|path| whole.pointer(path.strip_prefix('#')?));
            branches.extend(target.map(|target| (target, always_applies)));
            for keyword in COMBINATORS {
                let inner = elements(&branch[keyword]).rev();
                branches.extend(inner.map(|inner| (inner, always_applies && keyword == "allOf")));
            }
        }
        let properties = forms.into_iter().map(|(name, forms)| {
            let merged = match (whole["properties"].get(name), &forms[..]) {
                (Some(only), _) | (None, &[only]) => only.clone(),
                _ => json!({"anyOf": forms}),
            };
            (name, merged)
        });
        self.schema.insert("properties".into(), properties.collect());
        self.schema.insert("required".into(), json!(required));
    }

    fn rename_arguments(&mut self) {
        let Some(Value::Object(properties)) = self.schema.get_mut("properties") else { return };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
        for (name, form) in std::mem::take(properties) {
            if (1..=MAX_ARGUMENT_NAME_BYTES).contains(&name.len()) && name.chars().all(is_plain) {
                properties.insert(name, form);
                continue;
            }
            let stem: String =
                name.chars().filter(|c| is_plain(*c)).take(MAX_ARGUMENT_NAME_BYTES - 7).collect();
            let plain = format!("{stem}_{}", &Digest::of(&name).as_str()[..6]);
            self.changes.insert(format!("the argument name `{name}`"));
            self.addendum += &format!("\nGive `{name}` as `{plain}`.");
            properties.insert(plain.clone(), form);
            self.renamed.insert(plain, name);
        }
        for name in self.schema.get_mut("required").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some((plain, _)) = self.renamed.iter().find(|(_, own)| name == *own) {
                *name = plain.as_str().into();
            }
        }
    }
}

fn elements(list: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Repairs what is refused at any depth. The JSON parser bounds the depth.
fn repair(schema: &mut Schema, changes: &mut BTreeSet<String>) {
    let malformed = [
        ("required", Value::is_array as fn(&Value) -> bool),
        ("properties", Value::is_object),
        ("description", Value::is_string),
        ("exclusiveMinimum", Value::is_number),
        ("exclusiveMaximum", Value::is_number),
        ("items", |items| !items.is_array()),
    ];
    for (keyword, is_valid) in malformed {
        if schema.get(keyword).is_some_and(|value| !is_valid(value)) {
            schema.remove(keyword);
            changes.insert(format!("its form of `{keyword}`"));
        }
    }
    let is_array =
        schema.get("type").is_some_and(|kind| kind == "array" || elements(kind).any(|it| it == "array"));
    if is_array && !schema.contains_key("items") {
        schema.insert("items".into(), json!({}));
        changes.insert("an array without `items`".into());
    }
    for (keyword, value) in schema {
        let inner: Vec<&mut Value> = match (keyword.as_str(), value) {
            ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().collect()
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", Value::Array(list)) => list.iter_mut().collect(),
            ("items" | "additionalProperties", one) => vec![one],
            _ => continue,
        };
        inner.into_iter().filter_map(Value::as_object_mut).for_each(|inner| repair(inner, changes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn adapted(schema: Value) -> Adapted {
        adapt(schema.as_object().unwrap().clone())
    }

    #[test]
    fn a_schema_that_providers_take_is_left_alone() {
        let properties = json!({"required": {"anyOf": [{"type": "null"}], "default": {"type": "array"}}});
        let schema = json!({"type": "object", "properties": properties, "required": ["required"]});

        let found = adapted(schema.clone());

        assert_eq!((json!(found.schema), found.changes.len(), &*found.addendum), (schema, 0, ""));
    }

    #[test]
    fn branches_are_merged_and_only_what_all_need_is_required() {
        let by_id = json!({"properties": {"by": {"const": "id"}, "id": {}}, "required": ["id"]});
        let found = adapted(json!({
            "allOf": [{"properties": {"table": {}}, "required": ["table"]}],
            "oneOf": [{"$ref": "#/$defs/id"}, {"properties": {"by": {"const": "name"}}}],
            "$defs": {"id": by_id},
        }));

        let by = json!({"anyOf": [{"const": "id"}, {"const": "name"}]});
        let properties = json!({"by": by, "id": {}, "table": {}});
        let expected = json!({"type": "object", "properties": properties, "required": ["table"], "$defs": {"id": by_id}});
        assert_eq!(json!(found.schema), expected);
        assert!(found.addendum.contains("oneOf") && found.changes.contains("`allOf` at the top"));
    }

    #[test]
    fn a_cycle_of_references_ends() {
        let found = adapted(json!({"anyOf": [{"$ref": "#"}, {"$ref": "#"}]}));

        assert_eq!(json!(found.schema), json!({"type": "object", "properties": {}, "required": []}));
    }

    #[test]
    fn faults_at_any_depth_are_repaired() {
        let found =
            adapted(json!({"properties": {"a": {"type": "array", "required": true}}, "required": null}));

        let properties = json!({"a": {"type": "array", "items": {}}});
        assert_eq!(json!(found.schema), json!({"type": "object", "properties": properties}));
    }
}
