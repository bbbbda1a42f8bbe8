//! Checks and evaluates the CEL expressions of drain plans. Values come in and go out as JSON, and
//! no other module knows the `cel` crate.
//!
//! An expression is written by one stranger and works on the reply of another, so `syntax` bounds its
//! shape and `meter` its cost.

mod functions;
mod json;
mod meter;
mod syntax;
pub mod template;
#[cfg(test)]
mod tests;

use std::sync::{Arc, LazyLock};

use cel::{Context, Env, ExecutionError, Value};

use self::{meter::Meter, syntax::Parsed};
use super::text::excerpt;

pub type Variables = serde_json::Map<String, serde_json::Value>;

/// The most characters in an error, and in a name or a key that an error quotes.
const LONGEST_ERROR: usize = 200;
const LONGEST_QUOTE: usize = 40;

const NULL_TYPE: &str = "null_type";

static STANDARD_LIBRARY: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

/// Parses, checks the bounds, and that only these variables and known functions are used.
pub fn check(source: &str, variables: &[&str]) -> Result<(), String> {
    let parsed = Parsed::new(source).map_err(|error| shorten(&error))?;
    match parsed.variables().find(|used| !variables.contains(used)) {
        None => Ok(()),
        Some(unknown) => Err(shorten(&format!(
            "{}, only {}",
            no_variable(unknown),
            variables.join(", ")
        ))),
    }
}

/// Works an expression out. The same source and variables always give the same outcome.
pub fn evaluate(source: &str, variables: &Variables) -> Result<serde_json::Value, String> {
    run(source, variables).map_err(|error| shorten(&error))
}

/// Whether the expression has the selection `variable.field`. It is false if it does not parse.
pub fn mentions(source: &str, variable: &str, field: &str) -> bool {
    fields(source, variable).iter().any(|found| found == field)
}

/// Lists the fields that the expression selects from a variable, as `a.b`, `a.?b` or `a['b']`.
pub fn fields(source: &str, variable: &str) -> Vec<String> {
    Parsed::new(source)
        .map(|parsed| parsed.fields(variable))
        .unwrap_or_default()
}

fn run(source: &str, variables: &Variables) -> Result<serde_json::Value, String> {
    let parsed = Parsed::new(source)?;
    let meter = Arc::new(Meter::default());
    let mut context = Context::with_env(Arc::clone(&STANDARD_LIBRARY));
    functions::add_to(&mut context, &meter)?;
    for name in parsed.variables() {
        let value = variables.get(name).ok_or_else(|| no_variable(name))?;
        context.add_variable_as_val(name, json::to_cel(value)?);
    }
    let mut tree = parsed.tree;
    meter::instrument(&mut tree);
    let outcome = context.resolve(&tree);
    // `||` and `exists` swallow errors, so the outcome may not show that the budget ran out.
    if meter.is_spent() {
        return Err(meter::TOO_COSTLY.to_owned());
    }
    json::from_cel(&outcome.map_err(|error| describe(&error))?)
}

fn shorten(error: &str) -> String {
    excerpt(error, LONGEST_ERROR)
}

fn quote(text: &str) -> String {
    format!("\"{}\"", excerpt(text, LONGEST_QUOTE))
}

fn no_variable(name: &str) -> String {
    format!("there is no variable {} here", quote(name))
}

/// The words of the error about a map that lacks this key.
pub fn no_key(key: &str) -> String {
    format!("there is no key {}", quote(key))
}

/// Words an error. The crate's own words would print whole values, which may be whole replies.
fn describe(error: &ExecutionError) -> String {
    match error {
        ExecutionError::NoSuchKey(key) => no_key(key),
        ExecutionError::IndexOutOfBounds(Value::Int(index)) => {
            format!("the list has no element {index}")
        }
        ExecutionError::IndexOutOfBounds(_) => "the list has no such element".to_owned(),
        ExecutionError::NoSuchOverload(overload) => {
            match (overload.function(), overload.argument_types()) {
                ("_._", [operand, _]) if operand == NULL_TYPE => {
                    "a field is read from null, so test for that first, as in x != null && x.field"
                        .to_owned()
                }
                ("_._", [operand, _]) => format!("a value of type {operand} has no fields"),
                (function, types) => cannot_apply(function, types),
            }
        }
        ExecutionError::UnsupportedBinaryOperator(operator, left, right) => cannot_apply(
            operator,
            &[left.type_of().to_string(), right.type_of().to_string()],
        ),
        ExecutionError::UnexpectedType { got, want } => {
            format!("expected {want}, but got {}", type_name(got))
        }
        // The meter's functions are not the author's, so their names would only confuse.
        ExecutionError::FunctionError { function, message } if function.starts_with('@') => {
            message.clone()
        }
        ExecutionError::FunctionError { function, message } => format!("{function}: {message}"),
        ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
            "division by zero".to_owned()
        }
        ExecutionError::Overflow(..) => "a number is out of range".to_owned(),
        ExecutionError::DuplicateKey(_) => "a map has the same key twice".to_owned(),
        ExecutionError::UnsupportedKeyType(key) => {
            format!("a value of type {} cannot be a key", key.type_of())
        }
        _ => "a value has the wrong type".to_owned(),
    }
}

fn cannot_apply(function: &str, types: &[String]) -> String {
    let function = match function {
        "add" => "+",
        "sub" => "-",
        "mul" => "*",
        "div" => "/",
        "rem" => "%",
        // The crate spells operators as `_<_` and `@in`.
        other => &other.replace(['_', '@'], ""),
    };
    let types: Vec<_> = types.iter().map(|name| type_name(name)).collect();
    format!("{function} cannot be applied to {}", types.join(" and "))
}

/// Names a type for the author of a plan, who knows the value `null` and not the name of its type.
fn type_name(name: &str) -> &str {
    if name == NULL_TYPE { "null" } else { name }
}
