//! What can be read of a file that has a mistake, so that operators' commands still work.

use std::path::Path;

use super::{Config, ConfigError, Includer};

/// These say which installation is meant, so a mistake in them is not passed over.
const ESSENTIAL: [&str; 2] = ["name", "nats"];
const OPTIONAL: [&str; 7] = [
    "journal",
    "hospital",
    "salesforce",
    "sources",
    "lookups",
    "routes",
    "include",
];

impl Config {
    /// The sections of `yaml` that can be read by themselves. It fails with `mistake` if those do
    /// not show which installation is meant.
    pub fn salvage(
        path: &Path,
        yaml: &str,
        includer: Includer,
        mistake: ConfigError,
    ) -> Result<Self, ConfigError> {
        let read =
            |sections: &[&str]| Self::read(path, only(sections, yaml)?.as_bytes(), includer).ok();
        let mut kept = ESSENTIAL.to_vec();
        let mut config = read(&kept);
        for section in OPTIONAL {
            kept.push(section);
            match read(&kept) {
                Some(more) => config = Some(more),
                None => _ = kept.pop(),
            }
        }
        let is_misspelt = yaml
            .lines()
            .filter_map(section_key)
            .any(resembles_essential);
        match config.filter(|config| !is_misspelt && config.nats.check().is_ok()) {
            Some(config) => Ok(Self {
                mistake: Some(mistake),
                ..config
            }),
            None => Err(mistake),
        }
    }
}

/// The key, if the line begins a section.
fn section_key(line: &str) -> Option<&str> {
    let begins = line.starts_with(|first: char| !first.is_whitespace() && !"#]}".contains(first));
    let key = line.split(':').next().filter(|_| begins)?;
    Some(key.trim_matches([' ', '"', '\'']))
}

fn resembles_essential(key: &str) -> bool {
    let first_word = key.split(' ').next().unwrap_or(key).to_lowercase();
    let is_near = |essential: &&str| strsim::damerau_levenshtein(&first_word, essential) <= 2;
    !ESSENTIAL.contains(&key) && ESSENTIAL.iter().any(is_near)
}

/// The file with the lines of all other sections blank. `None` if it has none of these.
fn only(sections: &[&str], yaml: &str) -> Option<String> {
    let mut is_kept = false;
    let mut kept = String::new();
    for line in yaml.lines() {
        if let Some(key) = section_key(line) {
            is_kept = sections.contains(&key);
        }
        kept.extend([if is_kept { line } else { "" }, "\n"]);
    }
    (!kept.trim().is_empty()).then_some(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn salvage(yaml: &str) -> Option<Config> {
        let (path, none): (_, Includer) = (Path::new("handoff.yaml"), |_| Ok(Vec::new()));
        let mistake = Config::parse(path, yaml.as_bytes(), none).unwrap_err();
        Config::salvage(path, yaml, none, mistake).ok()
    }

    #[test]
    fn a_mistake_costs_only_its_section() {
        let sources = "sources:\r\n# ours\r\n  accounts: {topic: /data/AccountChangeEvent}\r\n";
        for broken in [
            "routes: {erp: {form: []}}",
            "routes:\n  erp: \"open",
            "rotes: {}",
            "routes: {\n}}",
        ] {
            let config = salvage(&format!("{broken}\n'name': crm\n{sources}")).unwrap();
            assert_eq!(
                (&*config.name, config.sources.len()),
                ("crm", 1),
                "{broken}"
            );
        }
    }

    #[test]
    fn the_installation_is_never_guessed() {
        for yaml in [
            "name: a b\njournal: {}",
            "nmae: crm\njournal: {}",
            "name crm\njournal: {}",
            "nats: {ulr: 'nats://a'}\njournal: {}",
            "nats: {user: me}\njournal: {}",
            "{\"name\": \"crm\", \"rotes\": {}}",
            "  name: crm\n  rotes: {}",
        ] {
            assert!(salvage(yaml).is_none(), "{yaml}");
        }
    }
}
