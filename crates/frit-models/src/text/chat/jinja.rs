//! The Jinja of `transformers`, within limits.

use std::fmt::Write;
use std::thread;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, State, Value};
use minijinja_contrib::pycompat;

use super::to_json::to_json;
use super::work::charge;
use crate::panics::contain;

/// Real templates reach a quarter of this.
pub const MOST_BYTES: usize = 100_000;

/// The engine recurses once for each link of a chain of operators, and for each level of a value. This holds the
/// longest chain that fits in a template, and only the pages that are reached take memory.
const STACK_BYTES: usize = 256 << 20;

/// What a template may spend on one conversation.
#[derive(Clone, Copy)]
pub struct Allowance {
    steps: usize,
    output_bytes: usize,
}

impl Allowance {
    /// Real templates take some hundred steps for a message, and add some dozen bytes to it.
    pub fn new(messages: usize, bytes: usize) -> Self {
        let base = 100_000 + 10_000 * messages;
        Self { steps: base + bytes, output_bytes: base + 8 * bytes }
    }
}

/// The error is only the reason.
pub fn render(template: &str, variables: Value, allowance: Allowance) -> Result<String, String> {
    let Allowance { steps, output_bytes } = allowance;
    if template.len() > MOST_BYTES {
        return Err(format!("it has {} bytes, but the limit is {MOST_BYTES}", template.len()));
    }
    let explain = |error: Error| match error.kind() {
        ErrorKind::OutOfFuel => format!("it takes more than {steps} steps, which is the limit for this conversation"),
        _ => error.to_string(),
    };
    let run = || environment(steps)?.render_named_str("chat template", template, variables);
    let text = thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(STACK_BYTES);
        let worker = builder.spawn_scoped(scope, || contain(|| run().map_err(explain)).flatten());
        worker.map_err(|error| format!("cannot start a thread for it: {error}"))?.join().expect("panics are contained")
    })?;
    match text.len() {
        0 => Err("it gave no text".into()),
        length if length > output_bytes => {
            Err(format!("it gave {length} bytes, but the limit for this conversation is {output_bytes}"))
        }
        _ => Ok(text),
    }
}

fn environment(steps: usize) -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(steps as u64));
    environment.set_formatter(|output, state, value| {
        charge(state, value).and_then(|()| minijinja::escape_formatter(output, state, value))
    });
    environment.set_unknown_method_callback(python_method);
    environment.add_filter("tojson", to_json);
    environment.add_function("raise_exception", raise_exception);
    environment.add_function("strftime_now", strftime_now);
    Ok(environment)
}

fn python_method(state: &mut State, value: &Value, name: &str, arguments: &[Value]) -> Result<Value, Error> {
    arguments.iter().try_for_each(|argument| charge(state, argument))?;
    if let ("format", Some(pattern)) = (name, value.as_str()) {
        // A number in a field may be a width to pad to.
        let fields = pattern.split('{').skip(1).filter_map(|rest| rest.split('}').next());
        let numbers = fields.flat_map(|field| field.split(|it: char| !it.is_ascii_digit())).flat_map(str::parse);
        state.consume_fuel(numbers.fold(0, u64::saturating_add))?;
    }
    pycompat::unknown_method_callback(state, value, name, arguments)
}

fn raise_exception(state: &State, message: &Value) -> Result<String, Error> {
    charge(state, message)?;
    Err(Error::new(ErrorKind::InvalidOperation, message.to_string()))
}

fn strftime_now(format: &str) -> Result<String, Error> {
    let mut text = String::new();
    match write!(text, "{}", chrono::Local::now().format(format)) {
        Ok(()) => Ok(text),
        Err(_) => Err(Error::new(ErrorKind::InvalidOperation, format!("{format:?} is not a format for dates"))),
    }
}
