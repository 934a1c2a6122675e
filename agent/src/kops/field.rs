//! Reads kOps' documents, and remembers what was read: whatever is left over is refused by name.
//!
//! Keys match in any case, as they do for nodeup. No problem quotes a value, which may be a secret.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;

use serde_json::Value;

use crate::base::{Error, Result};

const MOST_NAMED: usize = 20;

/// The error names the line alone.
pub fn parse(text: &str, what: &str) -> Result<Value> {
    let options = serde_saphyr::options! { with_snippet: false };
    match serde_saphyr::from_multiple_with_options::<Value>(text, options).as_deref_mut() {
        Ok([document]) if document.is_object() => Ok(document.take()),
        Ok(_) => Err(Error::invalid(format!("{what} is not one YAML map"))),
        Err(cause) => {
            let line = cause.location().map(|place| format!(" at line {}", place.line())).unwrap_or_default();
            Err(Error::invalid(format!("{what} cannot be read as YAML{line}")))
        }
    }
}

/// Lets `read` take what it knows of `document`, and reports every problem at once.
pub fn read<T>(document: &Value, what: &str, read: impl FnOnce(Field<'_>) -> T) -> Result<T> {
    let notes = Notes::default();
    let top = Field::new(&notes, document, String::new());
    let result = read(top.clone());
    top.refuse_leftovers();
    let problems = notes.problems.take();
    if problems.is_empty() {
        return Ok(result);
    }
    let mut list: String = problems.iter().take(MOST_NAMED).map(|problem| format!("\n  {problem}")).collect();
    list.extend((problems.len() > MOST_NAMED).then(|| format!("\n  and {} more", problems.len() - MOST_NAMED)));
    Err(Error::invalid(format!("keelson cannot stand in for nodeup with {what}:{list}"))
        .fix("change that in kOps' spec, or keep kOps' own nodeup for this instance group"))
}

#[derive(Default)]
struct Notes {
    /// By a value's address, whether all that is in it counts as read too.
    read: RefCell<BTreeMap<*const Value, bool>>,
    problems: RefCell<Vec<String>>,
}

#[derive(Clone)]
pub struct Field<'a> {
    notes: &'a Notes,
    value: &'a Value,
    path: String,
}

impl<'a> Field<'a> {
    fn new(notes: &'a Notes, value: &'a Value, path: String) -> Self {
        notes.read.borrow_mut().entry(value).or_default();
        Self { notes, value, path }
    }

    fn below(&self, key: &str) -> String {
        let key = key.escape_debug();
        if self.path.is_empty() { key.to_string() } else { format!("{}.{key}", self.path) }
    }

    /// Dots in `keys` lead into maps. What is absent is null.
    pub fn get(&self, keys: &str) -> Self {
        keys.split('.').fold(self.clone(), |field, key| field.entry(key))
    }

    pub fn entry(&self, key: &str) -> Self {
        let found = self.map().find(|(name, _)| name.eq_ignore_ascii_case(key));
        Self::new(self.notes, found.map_or(&Value::Null, |(_, value)| value), self.below(key))
    }

    fn map(&self) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
        self.expect(self.value.as_object(), "a map").into_iter().flatten()
    }

    /// Sorted by key.
    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        let mut all: Vec<_> =
            self.map().map(|(key, value)| (key.as_str(), Self::new(self.notes, value, self.below(key)))).collect();
        all.sort_by_key(|(key, _)| *key);
        all
    }

    pub fn items(&self) -> Vec<Self> {
        let items = self.expect(self.value.as_array(), "a list").into_iter().flatten().enumerate();
        items.map(|(index, value)| Self::new(self.notes, value, format!("{}[{index}]", self.path))).collect()
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    /// A number or a truth value is spelled out. What is absent is empty.
    pub fn text(&self) -> String {
        match self.value {
            Value::Number(_) | Value::Bool(_) => self.value.to_string(),
            other => self.expect(other.as_str(), "text").unwrap_or_default().into(),
        }
    }

    pub fn filled(&self) -> Option<String> {
        Some(self.text()).filter(|text| !text.is_empty())
    }

    pub fn text_or(&self, default: &str) -> String {
        self.filled().unwrap_or_else(|| default.into())
    }

    pub fn required(&self) -> String {
        self.checked(|_| true, "")
    }

    /// Text that must be there, and be `what`.
    pub fn checked(&self, is_fit: impl Fn(&str) -> bool, what: &str) -> String {
        let text = self.text();
        if text.is_empty() {
            self.refuse("is missing");
        } else if !is_fit(&text) {
            self.refuse(format_args!("is not {what}"));
        }
        text
    }

    /// Text for a file in which a line break would start another setting.
    pub fn line(&self) -> String {
        let text = self.text();
        if text.contains(char::is_control) {
            self.refuse("must be one line");
        }
        text
    }

    pub fn texts(&self) -> Vec<String> {
        self.items().iter().map(Self::text).collect()
    }

    pub fn switch(&self) -> Option<bool> {
        self.expect(self.value.as_bool(), "true or false")
    }

    pub fn is_on(&self) -> bool {
        self.switch() == Some(true)
    }

    pub fn number(&self) -> Option<u64> {
        self.expect(self.value.as_u64(), "a whole number")
    }

    /// For a look at its type, which reads nothing in it.
    pub fn peek(&self) -> &'a Value {
        self.value
    }

    /// With all that is in it.
    pub fn whole(&self) -> &'a Value {
        self.notes.read.borrow_mut().insert(self.value, true);
        self.value
    }

    /// For fields that nodeup, too, makes nothing of on this node.
    pub fn pass_over(&self, keys: &[&str]) {
        keys.iter().for_each(|key| _ = self.get(key).whole());
    }

    pub fn refuse(&self, why: impl Display) {
        self.whole();
        let (problem, mut problems) = (format!("{} {why}", self.path), self.notes.problems.borrow_mut());
        if !problems.contains(&problem) {
            problems.push(problem);
        }
    }

    /// Refuses it if it asks for anything.
    pub fn unsupported(&self) {
        if !is_blank(self.value) && *self.value != false {
            self.refuse("is not supported");
        }
    }

    fn expect<T>(&self, found: Option<T>, what: &str) -> Option<T> {
        if found.is_none() && self.is_set() {
            self.refuse(format_args!("should be {what}"));
        }
        found
    }

    fn refuse_leftovers(&self) {
        let state = self.notes.read.borrow().get(&std::ptr::from_ref(self.value)).copied();
        let inner = |value, path| Self { notes: self.notes, value, path }.refuse_leftovers();
        match (state, self.value) {
            (Some(false), Value::Object(map)) => map.iter().for_each(|(key, value)| inner(value, self.below(key))),
            (Some(false), Value::Array(list)) => {
                list.iter().enumerate().for_each(|(index, value)| inner(value, format!("{}[{index}]", self.path)));
            }
            (None, value) if !is_blank(value) => {
                self.refuse("is not known for this kind of node: it may be of another cloud, or of a kOps after 1.35");
            }
            _ => {}
        }
    }
}

/// An empty map is not: `calico: {}` chooses Calico.
fn is_blank(value: &Value) -> bool {
    value.is_null() || *value == "" || value.as_array().is_some_and(Vec::is_empty)
}
