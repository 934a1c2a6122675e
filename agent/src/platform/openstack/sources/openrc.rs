//! An openrc script: works out which `OS_*` variables it would set, without running it.
//!
//! A credential that only a shell could work out is an error. A guess would be sent to
//! Keystone, and count towards locking the account.

use std::collections::BTreeMap;
use std::path::Path;

use super::names::known_variable;
use super::settings::{Dialect, Settings};
use super::shell::{self, Command, Part, Word, is_name};
use super::{LARGEST_FILE, Variables};
use crate::base::{Error, Result, text};

/// Keeps `A=$A$A`, repeated, from filling the memory.
const LONGEST_VALUE: usize = 8192;
/// Likewise for many copies of one long value.
const MOST_EXPANSIONS: usize = 4096;

#[derive(Clone, PartialEq)]
enum Value {
    Known(String),
    /// From `read`.
    Asked,
    Unset,
    Unknown(&'static str),
}

/// An open `if`, loop or function. `None` is "cannot tell".
struct Block {
    runs: Option<bool>,
    /// Whether this branch or an earlier one ran.
    settled: Option<bool>,
}

struct Script<'a> {
    ambient: &'a Variables,
    /// With the line that set each.
    variables: BTreeMap<String, (Value, usize)>,
    blocks: Vec<Block>,
    succeeded: Option<bool>,
}

pub(super) fn read(path: &Path, ambient: &Variables) -> Result<Settings> {
    parse(&text::read(path, LARGEST_FILE)?, path, ambient)
}

pub(super) fn parse(text: &str, path: &Path, ambient: &Variables) -> Result<Settings> {
    let refuse = |line: usize, problem: String| {
        Error::invalid(format!("{}, line {line}: {problem}", path.display())).fix(
            "write export NAME='value', in single quotes; or source the file yourself and leave out --openrc, \
             since keelson never runs it",
        )
    };
    let mut script = Script { ambient, variables: BTreeMap::new(), blocks: Vec::new(), succeeded: None };
    let mut expansions = 0;
    for command in shell::split(text).map_err(|line| refuse(line, "a quote or bracket is not closed".into()))? {
        expansions += command.words.iter().flatten().filter(|part| matches!(part, Part::Variable { .. })).count();
        if expansions > MOST_EXPANSIONS {
            return Err(refuse(command.line, format!("the file uses variables more than {MOST_EXPANSIONS} times")));
        }
        script.follow(&command);
    }
    let mut settings = Settings::new(path.display().to_string(), Dialect::Variables, path);
    for (variable, (value, line)) in &script.variables {
        let Some(name) = known_variable(variable) else { continue };
        match value {
            // Most often two lines that each lack a quote.
            Value::Known(value) if value.contains('\n') => {
                return Err(refuse(*line, format!("the value of {variable} runs on into the next line")));
            }
            Value::Known(value) => settings.set(&name, value),
            Value::Asked => drop(settings.asked.insert(name)),
            Value::Unset => {}
            Value::Unknown(reason) => return Err(refuse(*line, format!("the value of {variable} {reason}"))),
        }
    }
    Ok(settings)
}

fn both(one: Option<bool>, other: Option<bool>) -> Option<bool> {
    if one == Some(false) || other == Some(false) { Some(false) } else { one.and(other) }
}

fn not(fact: Option<bool>) -> Option<bool> {
    fact.map(|fact| !fact)
}

fn literal(word: &Word) -> &str {
    match word.as_slice() {
        [Part::Text(text)] => text,
        _ => "",
    }
}

/// The name and the value of `NAME=value`.
fn assignment(word: &Word) -> Option<(&str, Word)> {
    let (Part::Text(start), rest) = word.split_first()? else { return None };
    let (name, value) = start.split_once('=').filter(|(name, _)| is_name(name))?;
    Some((name, [&[Part::Text(value.into())], rest].concat()))
}

impl Script<'_> {
    fn follow(&mut self, command: &Command) {
        let mut words = command.words.as_slice();
        while let Some((first, rest)) = words.split_first().filter(|(first, _)| self.enter(literal(first))) {
            words = if matches!(literal(first), "for" | "case") { &[] } else { rest };
        }
        // The pattern of a `case`.
        if let [pattern, rest @ ..] = words
            && matches!(pattern.last(), Some(Part::Opaque(_)))
            && assignment(pattern).is_none()
        {
            words = rest;
        }
        if words.last().is_some_and(|word| literal(word) == "{") {
            self.enter("{");
        }
        let chained = command.after.map_or(Some(true), |wanted| self.succeeded.map(|was| was == wanted));
        let runs = both(self.blocks.last().map_or(Some(true), |block| block.runs), chained);
        if chained != Some(false) && !words.is_empty() {
            self.succeeded = chained.and(self.test(words));
        }
        if runs != Some(false) {
            for (name, value) in self.effects(words) {
                let value = if runs.is_some() { value } else { Value::Unknown("depends on a condition") };
                self.variables.insert(name, (value, command.line));
            }
        }
    }

    /// Keeps track of blocks. False if `word` is no keyword.
    fn enter(&mut self, word: &str) -> bool {
        let mut settled = Some(false);
        if matches!(word, "then" | "elif" | "else" | "fi" | "done" | "esac" | "}") {
            settled = self.blocks.pop().map_or(settled, |block| block.settled);
        }
        let outer = self.blocks.last().map_or(Some(true), |block| block.runs);
        let (holds, settles) = match word {
            "if" | "elif" => (Some(true), Some(false)),
            "then" => (self.succeeded, self.succeeded),
            "else" => (Some(true), Some(true)),
            "for" | "while" | "until" | "case" | "{" => (None, None),
            _ => return matches!(word, "fi" | "do" | "done" | "esac" | "}"),
        };
        let runs = both(outer, both(not(settled), holds));
        self.blocks.push(Block { runs, settled: not(both(not(settled), not(settles))) });
        true
    }

    /// The outcome of `[ -z "$X" ]` and `[ -n "$X" ]`, which is all that most scripts ask.
    fn test(&self, words: &[Word]) -> Option<bool> {
        let (flag, operand) = match words {
            [test, flag, operand] if literal(test) == "test" => (flag, operand),
            [open, flag, operand, _] if matches!(literal(open), "[" | "[[") => (flag, operand),
            _ => {
                return words
                    .iter()
                    .all(|word| literal(word) == "export" || assignment(word).is_some())
                    .then_some(true);
            }
        };
        let is_empty = match self.expand(operand, true) {
            Value::Known(text) => text.is_empty(),
            Value::Asked => false,
            Value::Unset | Value::Unknown(_) => return None,
        };
        [("-z", is_empty), ("-n", !is_empty)].into_iter().find(|(name, _)| *name == literal(flag)).map(|(_, is)| is)
    }

    fn effects(&self, words: &[Word]) -> Vec<(String, Value)> {
        let Some((first, arguments)) = words.split_first() else { return Vec::new() };
        let names = arguments.iter().map(literal).filter(|word| is_name(word)).map(String::from);
        let words = match literal(first).to_lowercase().as_str() {
            "unset" => return names.map(|name| (name, Value::Unset)).collect(),
            "read" => return names.rev().take(1).map(|name| (name, Value::Asked)).collect(),
            "source" | "." => {
                tracing::warn!("the openrc sources another file, which keelson does not read");
                return Vec::new();
            }
            "export" | "declare" | "typeset" | "readonly" => arguments,
            _ if assignment(first).is_some() || known_variable(literal(first)).is_some() => words,
            _ => return Vec::new(),
        };
        let mut effects = Vec::new();
        for (word, next) in words.iter().zip(words.iter().skip(1).map(Some).chain([None])) {
            let stray = next.filter(|next| assignment(next).is_none() && known_variable(literal(next)).is_none());
            if let Some((name, value)) = assignment(word) {
                let spaced = stray.map(|_| Value::Unknown("has a space outside quotes"));
                effects.push((name.into(), spaced.unwrap_or_else(|| self.expand(&value, false))));
            } else if matches!(next.and_then(|next| next.first()), Some(Part::Text(text)) if text.starts_with('=')) {
                effects.push((literal(word).into(), Value::Unknown("has a space before its =")));
            }
        }
        effects
    }

    /// A variable that is not set is empty in a test. In a value it is more likely a `$` in a
    /// password, and is not named, for the same reason.
    fn expand(&self, word: &Word, in_test: bool) -> Value {
        let is_alone = word.iter().filter(|part| **part != Part::Text(String::new())).count() == 1;
        let mut text = String::new();
        for part in word {
            match part {
                Part::Text(more) => text.push_str(more),
                Part::Opaque(reason) => return Value::Unknown(reason),
                Part::Variable { name, fallback } => match (self.value_of(name), fallback) {
                    (Value::Known(value), _) if !value.is_empty() => text.push_str(&value),
                    (Value::Known(_) | Value::Unset, Some(fallback)) => text.push_str(fallback),
                    (Value::Known(_), None) => {}
                    (Value::Unset, None) if in_test || (is_alone && name.starts_with("OS_")) => {}
                    (Value::Unset, None) => return Value::Unknown("has a $ that names a variable which is not set"),
                    (Value::Asked, _) if !is_alone => return Value::Unknown("is partly typed in"),
                    (other, _) => return other,
                },
            }
            if text.len() > LONGEST_VALUE {
                return Value::Unknown("is longer than 8 KiB");
            }
        }
        Value::Known(text)
    }

    fn value_of(&self, name: &str) -> Value {
        let own = self.variables.get(name).map(|(value, _)| value.clone());
        own.or_else(|| self.ambient.get(name).cloned().map(Value::Known)).unwrap_or(Value::Unset)
    }
}
