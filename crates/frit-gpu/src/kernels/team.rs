//! Reductions across the threads of a workgroup.

use frit_ir::DType::{self, F32, F64, I32, I64, U32, U64};
use frit_ir::ScalarOp;

use crate::language::emit;
use crate::limits::{Dialect, Limits};

/// The most values that a thread reads between two barriers.
const RADIX: usize = 16;

/// Threads that share a piece of work. Both numbers are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Team {
    pub size: usize,
    /// How far apart its members are in their workgroup.
    pub spacing: usize,
}

impl Team {
    pub const ALONE: Self = Self::of_neighbours(1);

    pub const fn of_neighbours(size: usize) -> Self {
        Self { size, spacing: 1 }
    }

    /// Defines `NAME_member(thread)`, `NAME_number(group, thread)`, and for each reduction and type a function such as
    /// `NAME_add_f32(value, thread)`. Every thread must call that one, and each gets its team's total.
    pub fn items(self, name: &str, limits: &Limits) -> String {
        let (mut text, Self { size, spacing }) = (String::new(), self);
        emit!(
            text,
            "fn {name}_member(thread: Index) -> Index {{ return modulo(quotient(thread, {spacing}), {size}); }}"
        );
        emit!(text, "fn {name}_number(group: Index, thread: Index) -> Index {{");
        let within = format!("quotient(thread, {}) * {spacing} + modulo(thread, {spacing})", size * spacing);
        emit!(text, "    return group * (THREADS / {size}) + {within};\n}}");
        for kind in [F32, F64, I32, I64, U32, U64] {
            emit!(text, "var<workgroup> exchange_{kind}: array<{kind}, THREADS>;");
            for op in [ScalarOp::Add, ScalarOp::Mul, ScalarOp::Max, ScalarOp::Min] {
                self.reduction(&mut text, name, op, kind, limits);
            }
        }
        text
    }

    fn reduction(self, text: &mut String, name: &str, op: ScalarOp, kind: DType, limits: &Limits) {
        let can_shuffle = limits.dialect == Dialect::Cuda || kind.size_in_bytes() == 4;
        let (join, end) = (format!("{}_{kind}", op.name()), self.size * self.spacing);
        emit!(text, "fn {name}_{join}(value: {kind}, thread: Index) -> {kind} {{\n    var total = value;");
        let mut distance = self.spacing;
        while can_shuffle && distance < end.min(limits.subgroup) {
            emit!(text, "    total = {join}(total, subgroupShuffleXor(total, {distance}u));");
            distance *= 2;
        }
        while distance < end {
            let count = RADIX.min(end / distance);
            let first = format!("(thread & ~{})", (count - 1) * distance);
            emit!(text, "    exchange_{kind}[thread] = total;\n    workgroupBarrier();");
            emit!(text, "    total = exchange_{kind}[{first}];");
            emit!(text, "    for (var other = 1; other < {count}; other++) {{ // unroll");
            emit!(text, "        total = {join}(total, exchange_{kind}[{first} + other * {distance}]);\n    }}");
            emit!(text, "    workgroupBarrier();");
            distance *= count;
        }
        emit!(text, "    return total;\n}}");
    }
}
