//! Puts specs to a real validator, Python's jsonschema.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::FILE;
use crate::specs::{case, case_names, manuals_examples, parse};

/// The schema has each word in one spelling, which is what an editor should offer.
const LOOSELY_SPELLED: [&str; 3] = ["loose-spellings", "operations", "upkeep"];

const VALIDATE: &str = "
import json, sys
from jsonschema import Draft202012Validator as Validator
schema, specs = (json.load(open(path)) for path in sys.argv[1:])
Validator.check_schema(schema)
validator = Validator(schema)
print(json.dumps([[f'{list(error.path)}: {error.message}' for error in validator.iter_errors(it)] for it in specs]))
";

/// What the schema finds wrong with each.
fn errors<'a>(specs: impl Iterator<Item = &'a Value>) -> Vec<Vec<String>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!(specs.collect::<Vec<_>>()).to_string()).unwrap();
    let output = Command::new("/usr/bin/python3").args(["-c", VALIDATE, FILE]).arg(file.path()).output().unwrap();
    assert!(output.status.success(), "is python3-jsonschema installed? {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn the_schema_takes_the_cases_that_the_reader_takes_and_refuses_those_of_a_wrong_shape() {
    let mut specs = Vec::new();
    for (name, text) in case_names().into_iter().map(|name| (name.clone(), case(&name))) {
        let written = serde_saphyr::from_str::<Value>(&text);
        match parse(&text) {
            Ok(cluster) => {
                specs.push((format!("{name}, resolved"), json!(cluster), true));
                specs.push((name.clone(), written.unwrap(), !LOOSELY_SPELLED.contains(&&*name)));
            }
            Err(problems) => {
                let of_shape = ["is not a known field", "is not a known value", "is missing"];
                if problems.iter().any(|problem| of_shape.iter().any(|words| problem.message.ends_with(words))) {
                    // A repeated key cannot be put to a schema.
                    specs.extend(written.map(|spec| (name, spec, false)));
                }
            }
        }
    }
    assert!(specs.iter().filter(|(.., valid)| !valid).count() > 4);
    for ((name, _, valid), errors) in specs.iter().zip(errors(specs.iter().map(|(_, spec, _)| spec))) {
        assert_eq!(errors.is_empty(), *valid, "{name}: {errors:#?}");
    }
}

/// Every way to take one key out of `value`, each with the key's path.
fn less_one_key(path: &str, value: &Value) -> Vec<(String, Value)> {
    let mut found = Vec::new();
    for (key, inner) in value.as_object().into_iter().flatten() {
        let path = format!("{path}.{key}");
        let mut less = value.clone();
        less.as_object_mut().unwrap().remove(key);
        found.push((path.clone(), less.clone()));
        for (path, inner) in less_one_key(&path, inner) {
            less[key] = inner;
            found.push((path, less.clone()));
        }
    }
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        for (path, item) in less_one_key(&format!("{path}[{index}]"), item) {
            let mut less = value.clone();
            less[index] = item;
            found.push((path, less));
        }
    }
    found
}

#[test]
fn the_schema_and_the_reader_require_the_same_fields() {
    let specs = less_one_key("", &serde_saphyr::from_str(&manuals_examples()).unwrap());
    let mut required = 0;
    for ((path, spec), errors) in specs.iter().zip(errors(specs.iter().map(|(_, spec)| spec))) {
        match parse(&spec.to_string()) {
            Ok(_) => assert_eq!(errors, [""; 0], "without {path}"),
            Err(problems) if problems.iter().any(|problem| problem.message == "is missing") => {
                assert!(!errors.is_empty(), "the schema does not require {path}");
                required += 1;
            }
            // Such as a file for a group that is gone.
            Err(_) => {}
        }
    }
    assert!(required > 40);
}
