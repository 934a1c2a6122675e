//! Splits a shell script into commands and words, and runs nothing.
//!
//! It knows quoting and plain variables. What only a shell could work out is marked as such,
//! which matters only if a credential depends on it.

use std::iter::Peekable;
use std::str::Chars;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Part {
    Text(String),
    /// `$NAME`, or `${NAME:-fallback}`.
    Variable {
        name: String,
        fallback: Option<String>,
    },
    /// With the reason, which completes "the value ...".
    Opaque(&'static str),
}

pub(super) type Word = Vec<Part>;

#[derive(Debug, Default)]
pub(super) struct Command {
    pub line: usize,
    pub words: Vec<Word>,
    /// Whether the command before it must succeed (`&&`) or fail (`||`).
    pub after: Option<bool>,
}

/// Each letter of a word looks back for a name, which must not take time by the square of the word's length.
const LONGEST_NAME: usize = 128;
const RUNS: Part = Part::Opaque("comes from a command");
const UNQUOTED: Part = Part::Opaque("has a character outside quotes that the shell would act on");

struct Reader<'a> {
    rest: Peekable<Chars<'a>>,
    line: usize,
}

/// The error is the line of a command in which a quote or a bracket is never closed.
pub(super) fn split(script: &str) -> Result<Vec<Command>, usize> {
    let mut reader = Reader { rest: script.chars().peekable(), line: 1 };
    let (mut commands, mut command) = (Vec::new(), Command::default());
    while let Some(&next) = reader.rest.peek() {
        match next {
            '#' => while reader.rest.next_if(|c| *c != '\n').is_some() {},
            '\n' | ';' | '&' | '|' => {
                reader.next();
                let after = (matches!(next, '&' | '|') && reader.take(next)).then_some(next == '&');
                if !command.words.is_empty() {
                    commands.push(std::mem::replace(&mut command, Command { after, ..Command::default() }));
                }
            }
            _ if next.is_whitespace() => drop(reader.next()),
            _ => {
                if command.words.is_empty() {
                    command.line = reader.line;
                }
                let word = reader.word().ok_or(command.line)?;
                command.words.extend(Some(word).filter(|word| !word.is_empty()));
            }
        }
    }
    commands.push(command);
    Ok(commands)
}

fn push(word: &mut Word, character: char) {
    match word.last_mut() {
        Some(Part::Text(text)) => text.push(character),
        _ => word.push(Part::Text(character.into())),
    }
}

pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(is_name_character)
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

impl Reader<'_> {
    fn next(&mut self) -> Option<char> {
        let next = self.rest.next();
        self.line += usize::from(next == Some('\n'));
        next
    }

    fn take(&mut self, wanted: char) -> bool {
        self.rest.next_if_eq(&wanted).is_some()
    }

    fn until(&mut self, end: char) -> Option<String> {
        let mut text = String::new();
        loop {
            match self.next()? {
                next if next == end => return Some(text),
                next => text.push(next),
            }
        }
    }

    fn word(&mut self) -> Option<Word> {
        let mut word = Word::new();
        while let Some(next) = self.rest.next_if(|c| !c.is_whitespace() && !matches!(c, ';' | '&' | '|')) {
            let starts_value = matches!(word.as_slice(), [Part::Text(text)]
                if text.len() <= LONGEST_NAME && text.strip_suffix('=').is_some_and(is_name));
            match next {
                '\'' => word.push(Part::Text(self.until('\'')?)),
                '"' => self.double_quoted(&mut word)?,
                '\\' => self.next().filter(|c| *c != '\n').into_iter().for_each(|c| push(&mut word, c)),
                '$' if self.take('\'') => self.escaped(&mut word)?,
                '$' | '`' => self.expansion(next, &mut word)?,
                '~' if starts_value && self.rest.peek() == Some(&'/') => {
                    word.push(Part::Variable { name: "HOME".into(), fallback: None });
                }
                '“' | '‘' if starts_value => word.push(Part::Opaque("is in typographic quotes")),
                '(' | ')' | '<' | '>' => word.push(UNQUOTED),
                _ => push(&mut word, next),
            }
        }
        // `PASSWORD=a;b` is far more likely a password than two commands.
        let ahead: String = self.rest.clone().take(7).collect();
        let glued = ahead.strip_prefix([';', '&', '|']).is_some_and(|after| {
            after.starts_with(|c: char| !c.is_whitespace() && !matches!(c, ';' | '&' | '|'))
                && !["export", "fi", "then", "do", "OS_"].iter().any(|start| after.starts_with(start))
        });
        word.extend(glued.then_some(UNQUOTED));
        Some(word)
    }

    fn double_quoted(&mut self, word: &mut Word) -> Option<()> {
        word.push(Part::Text(String::new()));
        loop {
            match self.next()? {
                '"' => return Some(()),
                '\\' => match self.next()? {
                    '\n' => {}
                    escaped @ ('$' | '`' | '"' | '\\') => push(word, escaped),
                    other => ['\\', other].into_iter().for_each(|c| push(word, c)),
                },
                next @ ('$' | '`') => self.expansion(next, word)?,
                next => push(word, next),
            }
        }
    }

    /// The inside of `$'...'`, as `printf %q` writes it.
    fn escaped(&mut self, word: &mut Word) -> Option<()> {
        loop {
            match self.next()? {
                '\'' => return Some(()),
                '\\' => match self.next()? {
                    'n' => push(word, '\n'),
                    't' => push(word, '\t'),
                    escaped @ ('\\' | '\'' | '"') => push(word, escaped),
                    _ => word.push(Part::Opaque("has an escape that keelson does not read")),
                },
                next => push(word, next),
            }
        }
    }

    /// What follows a `$` or a backtick.
    fn expansion(&mut self, sign: char, word: &mut Word) -> Option<()> {
        if sign == '`' {
            self.until('`')?;
            word.push(RUNS);
        } else if self.take('(') {
            self.skip_command()?;
            word.push(RUNS);
        } else if self.take('{') {
            let inside = self.until('}')?;
            let (name, fallback) = inside.split_once(":-").map_or((&*inside, None), |(name, or)| (name, Some(or)));
            let fallback = fallback.map(|or| or.strip_prefix('"').and_then(|or| or.strip_suffix('"')).unwrap_or(or));
            word.push(if is_name(name) && !fallback.is_some_and(|or| or.contains(['$', '`', '\\', '"', '\''])) {
                Part::Variable { name: name.into(), fallback: fallback.map(String::from) }
            } else {
                Part::Opaque("has a ${...} that only a shell can work out")
            });
        } else {
            let name: String = std::iter::from_fn(|| self.rest.next_if(|c| is_name_character(*c))).collect();
            if is_name(&name) {
                word.push(Part::Variable { name, fallback: None });
            } else if !name.is_empty() || self.rest.next_if(|c| "$!?#@*-".contains(*c)).is_some() {
                word.push(Part::Opaque("has a $ that the shell would replace"));
            } else {
                push(word, '$');
            }
        }
        Some(())
    }

    fn skip_command(&mut self) -> Option<()> {
        let mut depth = 1_usize;
        while depth > 0 {
            match self.next()? {
                '(' => depth += 1,
                ')' => depth -= 1,
                '\\' => drop(self.next()),
                quote @ ('\'' | '"') => drop(self.until(quote)?),
                _ => {}
            }
        }
        Some(())
    }
}
