//! The `tojson` filter. Chat templates expect the output of Python's `json.dumps`, where Jinja's own escapes HTML.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, State, Value};

use super::work::{charge, charge_bytes};

pub fn to_json(state: &State, value: &Value, options: Kwargs) -> Result<String, Error> {
    charge(state, value)?;
    let indent = options.get::<Option<u8>>("indent")?.map(usize::from);
    let (comma, colon) = match options.get::<Option<Value>>("separators")? {
        Some(pair) => (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()),
        None => (if indent.is_some() { "," } else { ", " }.into(), ": ".into()),
    };
    let flag = |name| options.get::<Option<bool>>(name).map(Option::unwrap_or_default);
    let style = Style { indent, comma, colon, sort_keys: flag("sort_keys")?, ensure_ascii: flag("ensure_ascii")? };
    options.assert_all_used()?;
    style.write(state, value, 0)
}

struct Style {
    indent: Option<usize>,
    comma: String,
    colon: String,
    sort_keys: bool,
    ensure_ascii: bool,
}

impl Style {
    fn write(&self, state: &State, value: &Value, depth: usize) -> Result<String, Error> {
        // For what stands between it and the next.
        charge_bytes(state, self.comma.len() + self.colon.len() + self.indent.unwrap_or(0) * depth)?;
        Ok(match value.kind() {
            ValueKind::None | ValueKind::Undefined => "null".into(),
            ValueKind::Bool => value.is_true().to_string(),
            ValueKind::Number => value.to_string(),
            ValueKind::Seq | ValueKind::Iterable => {
                let items = value.try_iter()?.map(|item| self.write(state, &item, depth + 1));
                format!("[{}]", self.join(items.collect::<Result<_, _>>()?, depth))
            }
            ValueKind::Map => {
                let mut keys: Vec<_> = value.try_iter()?.collect();
                if self.sort_keys {
                    keys.sort();
                }
                let entry =
                    |key| Ok(self.quote(key) + &self.colon + &self.write(state, &value.get_item(key)?, depth + 1)?);
                format!("{{{}}}", self.join(keys.iter().map(entry).collect::<Result<_, Error>>()?, depth))
            }
            _ => self.quote(value),
        })
    }

    fn join(&self, items: Vec<String>, depth: usize) -> String {
        let Some(indent) = self.indent.filter(|_| !items.is_empty()) else { return items.join(&self.comma) };
        let [outer, inner] = [depth, depth + 1].map(|depth| format!("\n{}", " ".repeat(indent * depth)));
        format!("{inner}{}{outer}", items.join(&format!("{}{inner}", self.comma)))
    }

    fn quote(&self, value: &Value) -> String {
        let quoted = serde_json::Value::from(value.to_string()).to_string();
        if !self.ensure_ascii {
            return quoted;
        }
        let escape = |unit| if unit < 0x7f { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") };
        quoted.encode_utf16().map(escape).collect()
    }
}
