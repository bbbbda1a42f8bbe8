//! Bounds the time and the memory of one evaluation, which the `cel` crate does not.
//!
//! [`instrument`] rewrites the tree so that each value passes through a function that charges for it
//! before it is used. No operation costs much more than the size of its operands, so those charges
//! bound them all. `split` and `join`, whose results can be far larger, pay for them beforehand.
//!
//! An error skips those functions, and `exists` goes on after one. So a loop also pays in advance for
//! each node of its body, once for each element.

use std::{
    mem,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use cel::{
    IdedExpr,
    common::{
        ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators},
        types::{CelBytes, CelDouble, CelInt, CelList, CelMap, CelOptional, CelString},
        value::{CowVal, Val},
    },
};

use super::syntax::{ACCUMULATOR, is_lookup};

/// The densest reply is a list of 131,072 digits, and this allows 16 nodes for each.
const MOST_STEPS: usize = 1 << 21;
/// The heaviest reply, which is all small maps, weighs 7 MiB, and `filter` pays for it three times.
const MOST_BYTES: usize = 24 << 20;
/// Roughly what a value takes in memory besides its text, and what a map's entry adds to that.
pub const VALUE_BYTES: usize = 32;
const ENTRY_BYTES: usize = 64;

pub const TOO_COSTLY: &str =
    "the expression costs too much: avoid loops within loops, and copies of large values";

/// The functions that [`instrument`] inserts. No source can spell their names.
pub const COPY: &str = "@copy";
pub const LOOK_INTO: &str = "@look_into";
pub const SEARCH: &str = "@search";
pub const KEY: &str = "@key";
pub const ADDEND: &str = "@addend";
pub const LOOP: &str = "@loop";

/// What one evaluation has used. It has one thread, but the crate wants functions that are `Sync`.
#[derive(Default)]
pub struct Meter {
    steps: AtomicUsize,
    bytes: AtomicUsize,
}

impl Meter {
    pub fn is_spent(&self) -> bool {
        self.steps.load(Relaxed) > MOST_STEPS || self.bytes.load(Relaxed) > MOST_BYTES
    }

    /// Fails once the budget is spent.
    pub fn check(&self) -> Result<(), String> {
        if self.is_spent() {
            return Err(TOO_COSTLY.to_owned());
        }
        Ok(())
    }

    pub fn charge_bytes(&self, bytes: usize) -> Result<(), String> {
        self.charge(&self.bytes, bytes)
    }

    fn charge(&self, used: &AtomicUsize, amount: usize) -> Result<(), String> {
        used.store(used.load(Relaxed).saturating_add(amount), Relaxed);
        self.check()
    }

    /// Charges for a value that may be copied or read in full.
    pub fn copy(&self, value: &dyn Val) -> Result<(), String> {
        self.charge_bytes(contents(value))
    }

    /// Charges for a value of which one field or element is taken. That is free for a part of a
    /// variable, so a loop can look things up in a reply. The crate copies from an optional, though.
    pub fn look_into(&self, value: &CowVal<'_, '_>) -> Result<(), String> {
        if value.is_borrowed() && value.downcast_ref::<CelOptional>().is_none() {
            return Ok(());
        }
        self.copy(value.as_ref())
    }

    /// Charges for the right side of `in`, which reads all of a list but one entry of a map.
    pub fn search(&self, value: &CowVal<'_, '_>) -> Result<(), String> {
        match value.downcast_ref::<CelMap>() {
            Some(_) => self.look_into(value),
            None => self.copy(value.as_ref()),
        }
    }

    /// Charges for an index. The crate's error for a fraction would hold a copy of the whole list.
    pub fn key(&self, key: &dyn Val) -> Result<(), String> {
        if key.downcast_ref::<CelDouble>().is_some() {
            return Err("a value of type double cannot be an index".to_owned());
        }
        self.copy(key)
    }

    /// Charges for the right side of `+`. The crate would append a map's keys to a list, in an order
    /// that differs from run to run.
    pub fn addend(&self, value: &dyn Val) -> Result<(), String> {
        if value.downcast_ref::<CelMap>().is_some() {
            return Err("+ cannot be applied to a map".to_owned());
        }
        self.copy(value)
    }

    /// Charges for a whole loop, and returns what it goes through. For a map that is its keys, sorted,
    /// since the crate's own order differs from run to run.
    pub fn start_loop<'b, 'v>(
        &self,
        range: CowVal<'b, 'v>,
        body_nodes: &dyn Val,
    ) -> Result<CowVal<'b, 'v>, String> {
        let range = sorted_keys(range.as_ref()).map_or(range, CowVal::owned);
        let Some(elements) = range.downcast_ref::<CelList>() else {
            let found = super::type_name(range.get_type().name());
            return Err(format!("a loop needs a list or a map, but got {found}"));
        };
        let body_nodes = body_nodes
            .downcast_ref::<CelInt>()
            .and_then(|count| usize::try_from(*count.inner()).ok())
            .unwrap_or(usize::MAX);
        self.charge(&self.steps, elements.len().saturating_mul(body_nodes))?;
        self.copy(range.as_ref())?;
        Ok(range)
    }
}

fn sorted_keys<'v>(value: &(dyn Val + 'v)) -> Option<CelList<'v>> {
    let mut keys: Vec<_> = value.downcast_ref::<CelMap>()?.keys().collect();
    keys.sort_unstable();
    let keys = keys.iter().map(|key| key.inner().clone_as_boxed());
    Some(CelList::from(keys.collect::<Vec<_>>()))
}

/// Estimates the bytes that a value holds. A number holds none, so the steps alone pay for arithmetic.
fn contents(value: &dyn Val) -> usize {
    let weight = |part: &dyn Val| VALUE_BYTES + contents(part);
    if let Some(text) = value.downcast_ref::<CelString>() {
        text.inner().len()
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        bytes.inner().len()
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.iter().map(|element| weight(element.as_ref())).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        (map.iter())
            .map(|(key, value)| ENTRY_BYTES + weight(key.inner()) + weight(value.as_ref()))
            .sum()
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        optional.option().map_or(0, weight)
    } else {
        0
    }
}

/// Makes a tree charge a [`Meter`] as it is evaluated.
pub fn instrument(tree: &mut IdedExpr) {
    pass_through(COPY, tree);
}

/// Instruments a node, and passes its value through a function. Returns how many nodes it had.
fn pass_through(function: &str, node: &mut IdedExpr) -> i64 {
    let nodes = instrument_parts(node);
    let is_small = matches!(
        node.expr,
        Expr::Literal(LiteralValue::Int(_) | LiteralValue::Boolean(_) | LiteralValue::Null)
    );
    if !is_small {
        wrap(function, node, None);
    }
    nodes
}

fn wrap(function: &str, node: &mut IdedExpr, second_argument: Option<IdedExpr>) {
    let args = [mem::take(node)].into_iter().chain(second_argument);
    node.expr = Expr::Call(CallExpr {
        func_name: function.to_owned(),
        target: None,
        args: args.collect(),
    });
}

/// Instruments what is below a node. Returns how many nodes it had, with itself.
fn instrument_parts(node: &mut IdedExpr) -> i64 {
    let copy = |part: &mut IdedExpr| pass_through(COPY, part);
    let below = match &mut node.expr {
        Expr::Select(select) => pass_through(LOOK_INTO, &mut select.operand),
        Expr::Call(call) => {
            let has_literal = (call.args.iter()).any(|arg| matches!(arg.expr, Expr::Literal(_)));
            let functions = match call.func_name.as_str() {
                // A comparison such as `reply != null` reads no more than the literal holds.
                operators::EQUALS | operators::NOT_EQUALS if has_literal => [LOOK_INTO, LOOK_INTO],
                operators::IN => [COPY, SEARCH],
                operators::ADD => [COPY, ADDEND],
                _ if is_lookup(call) => [LOOK_INTO, KEY],
                _ => [COPY, COPY],
            };
            let functions = functions.into_iter().chain(std::iter::repeat(COPY));
            let arguments: i64 = (call.args.iter_mut().zip(functions))
                .map(|(argument, function)| pass_through(function, argument))
                .sum();
            arguments + call.target.as_deref_mut().map_or(0, copy)
        }
        Expr::List(list) => list.elements.iter_mut().map(copy).sum(),
        Expr::Map(map) => (map.entries.iter_mut())
            .map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => copy(&mut entry.key) + copy(&mut entry.value),
                EntryExpr::StructField(field) => copy(&mut field.value),
            })
            .sum(),
        Expr::Comprehension(each) => {
            let body_nodes = instrument_step(&mut each.loop_step);
            let range_nodes = instrument_parts(&mut each.iter_range);
            let count = IdedExpr {
                id: 0,
                expr: Expr::Literal(LiteralValue::Int(body_nodes.into())),
            };
            wrap(LOOP, &mut each.iter_range, Some(count));
            body_nodes + range_nodes
        }
        // `syntax` has refused the last two.
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => 0,
    };
    below + 1
}

/// Instruments what the author wrote in a loop's step, and keeps the shape that the macro gave it.
/// The crate recognises `@result + [x]` and appends in place, where it would otherwise copy the list.
fn instrument_step(step: &mut IdedExpr) -> i64 {
    let is_accumulator =
        |node: &IdedExpr| matches!(&node.expr, Expr::Ident(name) if name == ACCUMULATOR);
    if is_accumulator(step) {
        return 1;
    }
    match &mut step.expr {
        Expr::Call(call) if call.args.iter().any(is_accumulator) => {
            let instrument = match call.func_name.as_str() {
                operators::ADD => instrument_parts,
                _ => instrument_step,
            };
            1 + call.args.iter_mut().map(instrument).sum::<i64>()
        }
        _ => pass_through(COPY, step),
    }
}
