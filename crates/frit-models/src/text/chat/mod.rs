//! Chat templates, rendered as `transformers` renders them.

mod jinja;
mod message;
mod to_json;
mod work;

use frit::{Error, Result};
use minijinja::Value;

pub use message::Message;

use crate::files::{Json, read_text};
use crate::source::Source;

/// The variables through which a template spells special tokens.
pub(super) const SPECIAL_TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

/// Lays a conversation out in the form that the model was trained on.
pub struct ChatTemplate {
    pub(super) text: String,
    /// Of each of the [`SPECIAL_TOKENS`] that the model has.
    pub(super) spellings: [Option<String>; SPECIAL_TOKENS.len()],
}

impl ChatTemplate {
    /// `None` for a model that was not made for chat.
    pub fn find(source: &Source) -> Result<Option<Self>> {
        let settings = source.optional_json("tokenizer_config.json")?;
        let text = match source.optional("chat_template.jinja")? {
            Some(path) => Some(read_text(&path, jinja::MOST_BYTES)?),
            None => match settings.value("chat_template").and_then(|templates| templates.as_array()) {
                Some(templates) => (templates.iter())
                    .find(|template| template["name"] == "default")
                    .and_then(|template| template["template"].as_str().map(String::from)),
                None => settings.optional("chat_template")?,
            },
        };
        let Some(text) = text else { return Ok(None) };
        let mut spellings = [None; SPECIAL_TOKENS.len()];
        for (name, slot) in SPECIAL_TOKENS.into_iter().zip(&mut spellings) {
            *slot = spelling(&settings, name)?;
        }
        Ok(Some(Self::new(&text, spellings)))
    }

    /// `spellings` are those of the [`SPECIAL_TOKENS`].
    pub(super) fn new(text: &str, spellings: [Option<&str>; SPECIAL_TOKENS.len()]) -> Self {
        Self {
            // Jinja reads every line ending as "\n".
            text: without_generation_tags(&text.replace("\r\n", "\n").replace('\r', "\n")),
            spellings: spellings.map(|spelling| spelling.map(String::from)),
        }
    }

    /// The conversation, followed by the opening of the model's answer.
    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let allowance = jinja::Allowance::new(messages.len(), messages.iter().map(|it| it.content().len()).sum());
        let messages = (messages.iter())
            .map(|message| Value::from_pairs([("role", message.role), ("content", message.content())]))
            .collect();
        let variables = [
            ("messages", messages),
            ("add_generation_prompt", Value::from(true)),
            ("tools", Value::from(())),
            ("documents", Value::from(())),
        ];
        let special_tokens = (SPECIAL_TOKENS.into_iter().zip(&self.spellings))
            .filter_map(|(name, spelling)| Some((name, Value::from(spelling.as_deref()?))));
        let variables = Value::from_pairs(variables.into_iter().chain(special_tokens));
        jinja::render(&self.text, variables, allowance)
            .map_err(|error| Error::msg(format!("the model's chat template failed: {error}")))
    }
}

/// A token is given as its text, or as an object with that as `content`.
fn spelling<'a>(settings: &'a Json, name: &str) -> Result<Option<&'a str>> {
    let Some(token) = settings.value(name) else { return Ok(None) };
    let text = token.get("content").unwrap_or(token).as_str();
    text.map(Some).ok_or_else(|| settings.error(format!("`{name}` must be a token's text, not {token}")))
}

/// `{% generation %}` marks the model's own words for training. Here it is a block that always renders.
fn without_generation_tags(template: &str) -> String {
    let rewrite = |tag: &str| match tag.split_once("%}").map(|(inside, _)| inside.trim_matches([' ', '-', '+'])) {
        Some("generation") => tag.replacen("generation", "if true", 1),
        Some("endgeneration") => tag.replacen("endgeneration", "endif", 1),
        _ => tag.into(),
    };
    template.split("{%").map(rewrite).collect::<Vec<_>>().join("{%")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(template: &str) -> Result<String> {
        let messages = [
            Message::system(" Be brief. "),
            Message::user("<b>\"Grüße\" & 'hi'</b>\n🙂"),
            Message::assistant("<think>hm</think>Hello"),
            Message::user("Bye"),
        ];
        ChatTemplate::new(template, Default::default()).render(&messages)
    }

    #[track_caller]
    fn assert_fails(template: &str, expected: &str) {
        let error = render(template).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }

    #[test]
    fn templates_render_as_in_transformers() {
        let cases: Vec<[String; 2]> =
            serde_json::from_str(include_str!("../../../tests/fixtures/chat_templates.json")).unwrap();
        assert!(!cases.is_empty());
        for [template, expected] in cases {
            assert_eq!(render(&template).unwrap(), expected, "{template}");
        }
    }

    #[test]
    fn the_date_is_formatted() {
        let text = render("{{ strftime_now('%d %b %Y') }}").unwrap();
        assert!(chrono::NaiveDate::parse_from_str(&text, "%d %b %Y").is_ok(), "{text}");
    }

    #[test]
    fn faulty_templates_are_errors() {
        for (template, expected) in [
            ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
            ("{% if %}", "syntax error"),
            ("{{ strftime_now('%!') }}", "not a format for dates"),
            ("", "it gave no text"),
        ] {
            assert_fails(template, expected);
        }
    }

    #[test]
    fn every_line_ending_is_a_line_feed() {
        assert_eq!(render("{% if true %}\r\na\r{% endif %}\rb\r\nc\r\n").unwrap(), "a\nb\nc");
    }

    #[test]
    fn work_is_bounded() {
        let doubled = "{% set n = namespace(x=[]) %}{% for i in range(60) %}{% set n.x = [n.x, n.x] %}{% endfor %}";
        for template in [
            "{% for a in range(9999) %}{% for b in range(9999) %}{{ '' }}{% endfor %}{% endfor %}".into(),
            "{{ ''.join(['a'] * 99999999) }}".into(),
            "{{ '{:9999999999}'.format(1) }}".into(),
            "{{ range(99999) | tojson(separators=['a' * 99999, '']) }}".into(),
            format!("{doubled}{{{{ n.x }}}}"),
            format!("{doubled}{{{{ n.x | tojson }}}}"),
            format!("{doubled}{{{{ raise_exception(n.x) }}}}"),
        ] {
            assert_fails(&template, "it takes more than");
        }
        assert_fails("{{ 'a' * 999999 }}", "it gave 999999 bytes, but the limit");
        assert_fails(&"a".repeat(jinja::MOST_BYTES + 1), "bytes, but the limit is");
    }

    #[test]
    fn a_long_conversation_is_allowed_more() {
        let template = "{% set n = namespace(text='') %}{% for m in messages %}{% set n.text = n.text + m.content %}\
                        {% endfor %}{{ n.text }}";
        let messages = vec![Message::user("a".repeat(1000)); 1000];
        assert_eq!(ChatTemplate::new(template, Default::default()).render(&messages).unwrap().len(), 1_000_000);
    }

    #[test]
    fn deep_nesting_does_not_overflow_the_stack() {
        let nested = "{% set n = namespace(x=[]) %}{% for i in range(99999) %}{% set n.x = [[[[n.x]]]] %}{% endfor %}";
        assert_fails(nested, "it takes more than");
        assert_fails("{% set n = namespace() %}{% set n.x = n %}{{ n }}", "nested too deeply");
        assert_fails("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion limit");
        assert_fails(&format!("{{{{ a{} }}}}", ".a".repeat(45_000)), "undefined");
        assert_fails(&format!("{{% if a %}}{}{{% endif %}}", "{% elif a %}".repeat(8000)), "it gave no text");
    }
}
