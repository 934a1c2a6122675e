//! nodeup's command line, in the syntax of Go's flag package: one dash or two, `--k=v` or `--k v`.

use std::ffi::OsString;
use std::path::Path;

use crate::base::{Error, IoContext, Result};

pub const USAGE: &str = "\
nodeup [FLAG]...          does the job of kOps' nodeup
nodeup COMMAND ...        runs one of keelson's commands, such as status, doctor or repair

  --conf FILE|URL         the boot config [default: node.yaml]
  --cache DIR             where assets are kept [default: /var/cache/nodeup]
  --retries N             further rounds after one that failed; -1 is for ever [default: -1]
  --target direct|dryrun  dryrun shows what would change, and changes nothing
  --dryrun                the same as --target=dryrun
  --install-systemd-unit  installs and starts kops-configuration.service, which does the rest
  --v N                   accepted without effect, as klog's other flags are
";

const INSTALL: &str = "install-systemd-unit";
const SWITCHES: &str = "install-systemd-unit dryrun \
    add_dir_header alsologtostderr logtostderr one_output skip_headers skip_log_headers";
const VALUED: &str = "conf cache retries target \
    v log_backtrace_at log_dir log_file log_file_max_size stderrthreshold vmodule";

#[derive(Debug, Default, PartialEq)]
pub struct Arguments {
    pub conf: String,
    pub cache: Option<String>,
    /// `None` is for ever.
    pub retries: Option<u64>,
    pub dry_run: bool,
    pub installs_unit: bool,
    pub asks_for_help: bool,
    /// For the unit to repeat.
    pub repeated: Vec<String>,
}

/// Whether the process's arguments, its name first, are meant for nodeup rather than for one of keelson's commands.
pub fn is_nodeup_call(words: &[OsString]) -> bool {
    let word = |index: usize| words.get(index).and_then(|word| word.to_str());
    let has_the_name = word(0).is_some_and(|program| Path::new(program).ends_with("nodeup"));
    match word(1).map(split) {
        None => has_the_name,
        Some(None) => false,
        // keelson's own -v takes no value.
        Some(Some(("v", None))) => word(2).is_some_and(|level| level.parse::<u32>().is_ok()),
        Some(Some(("o" | "output" | "verbose" | "V" | "version", _))) => false,
        Some(Some((name, _))) => has_the_name || lists(SWITCHES, name) || lists(VALUED, name),
    }
}

impl Arguments {
    pub fn parse(words: &[String]) -> Result<Self> {
        let mut parsed = Self { conf: "node.yaml".into(), ..Self::default() };
        let (mut words, mut has_conf) = (words.iter().filter(|word| *word != "--"), false);
        while let Some(word) = words.next() {
            // nodeup would stop reading here, and drop the flags that follow.
            let (name, stated) = split(word).ok_or_else(|| wrong(format!("{word:?} is not a flag")))?;
            let mut value = match stated {
                _ if matches!(name, "h" | "help") => return Ok(Self { asks_for_help: true, ..parsed }),
                _ if !lists(SWITCHES, name) && !lists(VALUED, name) => {
                    return Err(wrong(format!("--{name} is unknown")));
                }
                Some(value) => value.to_owned(),
                None if lists(SWITCHES, name) => "true".into(),
                None => words.next().ok_or_else(|| wrong(format!("--{name} needs a value")))?.clone(),
            };
            // The unit runs in another folder.
            if matches!(name, "conf" | "cache") {
                value = absolute(name, &value)?;
            }
            let unfit = |what: &str| wrong(format!("--{name} is {value:?}, and should be {what}"));
            let is_on = || match value.to_lowercase().as_str() {
                "1" | "t" | "true" => Ok(true),
                "0" | "f" | "false" => Ok(false),
                _ => Err(unfit("true or false")),
            };
            match name {
                "conf" => (parsed.conf, has_conf) = (value.clone(), true),
                "cache" => parsed.cache = Some(value.clone()),
                "retries" => parsed.retries = value.parse::<i64>().map_err(|_| unfit("a number"))?.try_into().ok(),
                "target" if value == "dryrun" => parsed.dry_run = true,
                "target" if value != "direct" => return Err(unfit("direct or dryrun")),
                "dryrun" => parsed.dry_run |= is_on()?,
                INSTALL => parsed.installs_unit = is_on()?,
                _ => {}
            }
            parsed.repeated.extend((name != INSTALL).then(|| format!("--{name}={value}")));
        }
        if !has_conf {
            parsed.conf = absolute("conf", &parsed.conf)?;
            parsed.repeated.push(format!("--conf={}", parsed.conf));
        }
        Ok(parsed)
    }
}

fn split(word: &str) -> Option<(&str, Option<&str>)> {
    let flag = word.strip_prefix("--").or_else(|| word.strip_prefix('-'))?;
    Some(flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value))))
}

fn lists(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}

fn absolute(flag: &str, place: &str) -> Result<String> {
    match place {
        "" => Err(wrong(format!("--{flag} needs a value"))),
        url if flag == "conf" && url.contains("://") => Ok(url.into()),
        path => Ok(std::path::absolute(path).at("find", path)?.display().to_string()),
    }
}

fn wrong(message: String) -> Error {
    Error::invalid(message).fix("`nodeup --help` lists the flags")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Arguments> {
        Arguments::parse(&line.split(' ').map(String::from).collect::<Vec<_>>())
    }

    #[test]
    fn every_spelling_that_go_takes_means_the_same() {
        let usual = parse("--install-systemd-unit --conf=/a --v=8").unwrap();

        assert_eq!((usual.installs_unit, usual.conf.as_str(), usual.retries), (true, "/a", None));
        assert_eq!(usual.repeated, ["--conf=/a", "--v=8"]);
        assert_eq!(parse("-conf /a -install-systemd-unit=T -v 8").unwrap(), usual);
        assert_eq!(parse("-retries -1").unwrap().retries, None);
        assert_eq!(parse("-retries 0 --logtostderr").unwrap().retries, Some(0));
        assert!(parse("-dryrun").unwrap().dry_run && parse("--target dryrun --dryrun=false").unwrap().dry_run);
        assert!(parse("--conf relative.yaml").unwrap().repeated[0].starts_with("--conf=/"));
    }

    #[test]
    fn a_slip_is_named() {
        for (line, words) in [
            ("--cnf=/a", "--cnf is unknown"),
            ("--conf", "--conf needs a value"),
            ("--dryrun true", "\"true\" is not a flag"),
            ("--target=dry", "direct or dryrun"),
            ("--retries=many", "a number"),
        ] {
            assert!(parse(line).unwrap_err().message.contains(words), "{line}");
        }
    }

    #[test]
    fn keelsons_own_commands_work_under_either_name() {
        let is_for_nodeup = |line: &str| is_nodeup_call(&line.split(' ').map(OsString::from).collect::<Vec<_>>());

        for line in ["./nodeup", "/opt/nodeup --help", "keelson --conf=x", "keelson -v 8 -conf x", "keelson --v=8"] {
            assert!(is_for_nodeup(line), "{line}");
        }
        for line in ["keelson", "keelson --help", "keelson -v up --conf x", "nodeup status", "nodeup -o json status"] {
            assert!(!is_for_nodeup(line), "{line}");
        }
    }
}
