//! Chat templates, rendered as `transformers` renders them.

use std::fmt::Write;

use frit::{Error, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value};

use super::to_json::to_json;
use crate::files::read_text;
use crate::source::Source;

/// The variables through which a template spells special tokens.
pub(super) const SPECIAL_TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

/// Ends a template that would run for ever. Real ones take some hundred steps a message.
const MAX_STEPS: u64 = 10_000_000;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    role: &'static str,
    content: String,
}

impl Message {
    /// Instructions for the model, which go first.
    pub fn system(content: impl Into<String>) -> Self {
        Self { role: "system", content: content.into() }
    }

    /// What the user said.
    pub fn user(content: impl Into<String>) -> Self {
        Self { role: "user", content: content.into() }
    }

    /// What the model answered.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self { role: "assistant", content: content.into() }
    }

    /// The text of the message.
    pub fn content(&self) -> &str {
        &self.content
    }
}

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
            Some(path) => Some(read_text(&path)?),
            None => match settings.value("chat_template").and_then(|templates| templates.as_array()) {
                Some(templates) => (templates.iter())
                    .find(|template| template["name"] == "default")
                    .and_then(|template| template["template"].as_str().map(String::from)),
                None => settings.optional("chat_template")?,
            },
        };
        let spelling =
            |name: &str| settings.value(name).and_then(|token| token.get("content").unwrap_or(token).as_str());
        Ok(text.map(|text| Self::new(&text, SPECIAL_TOKENS.map(spelling))))
    }

    /// `spellings` are those of the [`SPECIAL_TOKENS`].
    pub(super) fn new(text: &str, spellings: [Option<&str>; SPECIAL_TOKENS.len()]) -> Self {
        Self {
            // Jinja reads every line ending as "\n".
            text: without_generation_tags(&text.replace("\r\n", "\n")),
            spellings: spellings.map(|spelling| spelling.map(String::from)),
        }
    }

    /// The conversation, followed by the opening of the model's answer.
    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let messages = (messages.iter())
            .map(|message| Value::from_pairs([("role", message.role), ("content", &message.content)]))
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
        environment()
            .and_then(|environment| environment.render_named_str("chat template", &self.text, variables))
            .map_err(|error| Error::msg(format!("the model's chat template failed: {error}")))
    }
}

type TemplateResult<T> = std::result::Result<T, minijinja::Error>;

fn environment() -> TemplateResult<Environment<'static>> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(MAX_STEPS));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", to_json);
    environment.add_function("raise_exception", raise_exception);
    environment.add_function("strftime_now", strftime_now);
    Ok(environment)
}

fn raise_exception(message: String) -> TemplateResult<String> {
    Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
}

fn strftime_now(format: &str) -> TemplateResult<String> {
    let mut text = String::new();
    match write!(text, "{}", chrono::Local::now().format(format)) {
        Ok(()) => Ok(text),
        Err(_) => raise_exception(format!("{format:?} is not a format for dates")),
    }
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

    #[test]
    fn templates_render_as_in_transformers() {
        let cases: Vec<[String; 2]> =
            serde_json::from_str(include_str!("../../tests/fixtures/chat_templates.json")).unwrap();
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
            ("{% for a in range(9999) %}{% for b in range(9999) %}{{ '' }}{% endfor %}{% endfor %}", "fuel"),
        ] {
            let error = render(template).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
