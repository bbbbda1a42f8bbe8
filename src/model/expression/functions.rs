//! The functions that an expression may call, and the code of those that CEL's standard lacks.
//!
//! Whatever is added here must cost no more than the size of its operands, or else charge the meter
//! first. That is why there is no `replace`, `format` or `matches`.

use std::sync::Arc;

use cel::{
    Context, ExecutionError, FunctionContext,
    common::{
        ast::CallExpr,
        types::{CelInt, CelList, CelString},
        value::{CowVal, Val},
    },
};

use super::{
    meter::{self, Meter, VALUE_BYTES},
    quote,
};
use crate::model::duration::{parse_go, seconds_left};

/// Each way to call a function: its name, whether it follows a dot, and how many arguments it takes.
const SIGNATURES: [(&str, bool, usize); 22] = [
    ("bool", false, 1),
    ("bytes", false, 1),
    ("contains", true, 1),
    ("double", false, 1),
    ("dyn", false, 1),
    ("endsWith", true, 1),
    ("hasValue", true, 0),
    ("int", false, 1),
    ("join", true, 1),
    ("join", true, 0),
    ("or", true, 1),
    ("orValue", true, 1),
    ("seconds", false, 1),
    ("size", false, 1),
    ("size", true, 0),
    ("split", true, 1),
    ("startsWith", true, 1),
    ("string", false, 1),
    ("trim", true, 0),
    ("type", false, 1),
    ("uint", false, 1),
    ("value", true, 0),
];

/// Checks that a call is of an operator, or of a known function in the right form.
pub fn check(call: &CallExpr) -> Result<(), String> {
    let name = call.func_name.as_str();
    let is_operator = name.contains(|next: char| next.is_ascii_punctuation() && next != '_')
        && !name.starts_with('.');
    if is_operator || SIGNATURES.contains(&(name, call.target.is_some(), call.args.len())) {
        return Ok(());
    }
    let usage = match SIGNATURES.iter().find(|(known, ..)| *known == name) {
        Some((_, false, _)) => format!("{name}(x)"),
        Some((_, true, 0)) => format!("x.{name}()"),
        Some((_, true, _)) => format!("x.{name}(y)"),
        None => match name {
            "has" => "has(x.field)".to_owned(),
            "all" | "exists" | "exists_one" | "filter" | "map" => format!("list.{name}(x, …)"),
            _ => return Err(format!("there is no function {}", quote(name))),
        },
    };
    Err(format!("{name} is written {usage}"))
}

/// A function gets its first operand, which is what comes before the dot if anything does, and its
/// second if it has one.
type Code =
    for<'b, 'v> fn(&Meter, CowVal<'b, 'v>, Option<&dyn Val>) -> Result<CowVal<'b, 'v>, String>;

/// The form in which the crate takes a function that does not copy its arguments.
type Callback = Box<
    dyn for<'b, 'v> Fn(&mut FunctionContext<'b, 'v>) -> Result<CowVal<'b, 'v>, ExecutionError>
        + Send
        + Sync,
>;

pub fn add_to(context: &mut Context<'_, '_>, meter: &Arc<Meter>) -> Result<(), String> {
    let functions: [(&str, Code); 10] = [
        ("join", join),
        ("seconds", seconds),
        ("split", split),
        ("trim", trim),
        (meter::COPY, |meter, value, _| {
            meter.copy(value.as_ref()).map(|()| value)
        }),
        (meter::KEY, |meter, value, _| {
            meter.key(value.as_ref()).map(|()| value)
        }),
        (meter::ADDEND, |meter, value, _| {
            meter.addend(value.as_ref()).map(|()| value)
        }),
        (meter::LOOK_INTO, |meter, value, _| {
            meter.look_into(&value).map(|()| value)
        }),
        (meter::SEARCH, |meter, value, _| {
            meter.search(&value).map(|()| value)
        }),
        (meter::LOOP, |meter, range, body_nodes| {
            meter.start_loop(range, body_nodes.ok_or(MISSING)?)
        }),
    ];
    for (name, code) in functions {
        let meter = Arc::clone(meter);
        let callback: Callback = Box::new(move |call| {
            let mut operands = call.this.take().into_iter().chain(call.args.drain(..));
            let first = operands.next();
            let second = operands.next();
            // Once the budget is spent, not even the weighing of a value may take time.
            meter
                .check()
                .and_then(|()| code(&meter, first.ok_or(MISSING)?, second.as_deref()))
                .map_err(|message| ExecutionError::function_error(name, message))
        });
        context
            .add_function(name, callback)
            .map_err(|error| error.to_string())?;
    }
    Ok(())
}

const MISSING: &str = "an argument is missing";

fn text<'a>(value: &'a (dyn Val + '_)) -> Result<&'a str, String> {
    match value.downcast_ref::<CelString>() {
        Some(text) => Ok(text.inner()),
        None => Err(format!(
            "expected string, but got {}",
            super::type_name(value.get_type().name())
        )),
    }
}

#[expect(clippy::needless_pass_by_value, reason = "it is a `Code`")]
fn split<'b, 'v>(
    meter: &Meter,
    whole: CowVal<'b, 'v>,
    separator: Option<&dyn Val>,
) -> Result<CowVal<'b, 'v>, String> {
    let separator = text(separator.ok_or(MISSING)?)?;
    // An empty separator gives the characters, with no empty string at either end.
    let parts = (text(whole.as_ref())?.split(separator))
        .filter(|part| !(part.is_empty() && separator.is_empty()));
    let mut list: Vec<Box<dyn Val>> = Vec::new();
    for part in parts {
        meter.charge_bytes(VALUE_BYTES + part.len())?;
        list.push(Box::new(CelString::from(part.to_owned())));
    }
    Ok(CowVal::owned(CelList::from(list)))
}

#[expect(clippy::needless_pass_by_value, reason = "it is a `Code`")]
fn join<'b, 'v>(
    meter: &Meter,
    list: CowVal<'b, 'v>,
    separator: Option<&dyn Val>,
) -> Result<CowVal<'b, 'v>, String> {
    let separator = separator.map_or(Ok(""), text)?;
    let Some(list) = list.downcast_ref::<CelList>() else {
        return Err(format!(
            "expected list, but got {}",
            super::type_name(list.get_type().name())
        ));
    };
    meter.charge_bytes(separator.len().saturating_mul(list.len()))?;
    let parts: Result<Vec<&str>, String> = list.iter().map(|part| text(part.as_ref())).collect();
    Ok(CowVal::owned(CelString::from(parts?.join(separator))))
}

#[expect(clippy::needless_pass_by_value, reason = "it is a `Code`")]
fn trim<'b, 'v>(
    _: &Meter,
    padded: CowVal<'b, 'v>,
    _: Option<&dyn Val>,
) -> Result<CowVal<'b, 'v>, String> {
    let trimmed = text(padded.as_ref())?.trim().to_owned();
    Ok(CowVal::owned(CelString::from(trimmed)))
}

#[expect(clippy::needless_pass_by_value, reason = "it is a `Code`")]
fn seconds<'b, 'v>(
    _: &Meter,
    duration: CowVal<'b, 'v>,
    _: Option<&dyn Val>,
) -> Result<CowVal<'b, 'v>, String> {
    let duration = parse_go(text(duration.as_ref())?).map_err(|error| error.to_string())?;
    let seconds = i64::try_from(seconds_left(duration)).map_err(|error| error.to_string())?;
    Ok(CowVal::owned(CelInt::from(seconds)))
}
