//! The assemblers for x86-64: one with AVX2, FMA and F16C, and one with AVX-512.
//!
//! They are one type, with the width of a vector as its parameter. `avx2` and `avx512` have what they do differently.
//!
//! Generated code follows the System V convention on every operating system. On Windows, Rust then saves the
//! registers that its own convention wants kept.
//!
//! | Register | Holds |
//! | --- | --- |
//! | `rdi` | the frame, which is the argument |
//! | `rcx`, `rdx` | the position in the tile, and where its loop ends |
//! | `rax` | scratch |
//! | the other eleven | addresses of buffers |
//! | `ymm0` to `ymm14`, or `zmm0` to `zmm30` | values |
//! | `ymm15`, or `zmm31` and `k2` | scratch |
//! | `k1` | the lanes that a part of a vector has |
//!
//! Constants lie just before the code, and are addressed from `rip`.

use std::fmt::Write;

use iced_x86::Code::{self, *};
use iced_x86::Register::{self, *};
use iced_x86::{Encoder, FastFormatter, IcedError, Instruction, MemoryOperand};

use crate::jit::assembler::{
    Address, Assembled, Assembler, Condition, General, Integer, IntegerOp, Label, Vector, Width,
};
use crate::program::{Lane, LaneOp};

const POINTERS: [Register; 11] = [RSI, R8, R9, R10, R11, RBX, RBP, R12, R13, R14, R15];
const CALLEE_SAVED: [Register; 6] = [RBX, RBP, R12, R13, R14, R15];

/// The address that the code is encoded for. Only distances from it matter.
pub const ORIGIN: u64 = 1 << 24;

/// Appends an instruction.
macro_rules! put {
    ($self:ident, $code:expr) => {
        $self.put(Ok(Instruction::with($code)))
    };
    ($self:ident, $code:expr, $a:expr) => {
        $self.put(Instruction::with1($code, $a))
    };
    ($self:ident, $code:expr, $a:expr, $b:expr) => {
        $self.put(Instruction::with2($code, $a, $b))
    };
    ($self:ident, $code:expr, $a:expr, $b:expr, $c:expr) => {
        $self.put(Instruction::with3($code, $a, $b, $c))
    };
    ($self:ident, $code:expr, $a:expr, $b:expr, $c:expr, $d:expr) => {
        $self.put(Instruction::with4($code, $a, $b, $c, $d))
    };
}

mod arithmetic;
mod avx2;
mod avx512;
mod calls;
mod loads;

pub type Avx2 = X86<32>;
pub type Avx512 = X86<64>;

fn xmm(vector: Vector) -> Register {
    XMM0 + vector as u32
}

fn ymm(vector: Vector) -> Register {
    YMM0 + vector as u32
}

fn zmm(vector: Vector) -> Register {
    ZMM0 + vector as u32
}

fn general(register: General) -> Register {
    match register {
        General::Frame => RDI,
        General::Element => RCX,
        General::Limit => RDX,
        General::Scratch => RAX,
        General::Pointer(number) => POINTERS[number],
    }
}

fn at(base: Register, offset: usize) -> MemoryOperand {
    MemoryOperand::with_base_displ(base, offset as i64)
}

fn memory(address: Address, further: i32) -> MemoryOperand {
    let (index, scale) = if address.moves { (RCX, address.dtype.size_in_bytes() as u32) } else { (Register::None, 1) };
    let offset = i64::from(address.offset + further);
    MemoryOperand::with_base_index_scale_displ_size(general(address.base), index, scale, offset, (offset != 0).into())
}

#[derive(Default)]
pub struct X86<const BYTES: usize> {
    /// The target of a branch is the number of a label until `finish`.
    instructions: Vec<Instruction>,
    /// The instruction that each label stands before.
    labels: Vec<usize>,
    /// Nearest to the code first.
    constants: Vec<[u8; BYTES]>,
    /// The code that saves every register around a routine, if anything needs it.
    trampoline: Option<Label>,
    streams: bool,
    with_listing: bool,
}

impl<const BYTES: usize> X86<BYTES> {
    const IS_AVX512: bool = BYTES == 64;
    const SCRATCH: Vector = Self::pick(15, 31);

    const fn pick<T: Copy>(avx2: T, avx512: T) -> T {
        if Self::IS_AVX512 { avx512 } else { avx2 }
    }

    fn whole(vector: Vector) -> Register {
        Self::pick(ymm(vector), zmm(vector))
    }

    fn half(vector: Vector) -> Register {
        Self::pick(xmm(vector), ymm(vector))
    }

    fn put(&mut self, instruction: Result<Instruction, IcedError>) {
        self.instructions.push(instruction.expect("the operands suit the instruction"));
    }

    fn jump(&mut self, code: Code, target: Label) {
        self.put(Instruction::with_branch(code, target.0 as u64));
    }

    fn pooled(&mut self, bytes: [u8; BYTES]) -> MemoryOperand {
        let known = self.constants.iter().position(|constant| *constant == bytes);
        let number = known.unwrap_or_else(|| {
            self.constants.push(bytes);
            self.constants.len() - 1
        });
        at(RIP, ORIGIN as usize - BYTES * (number + 1))
    }

    fn repeated(&mut self, word: u64) -> MemoryOperand {
        self.pooled(std::array::from_fn(|at| word.to_le_bytes()[at % 8]))
    }

    /// `codes` has the form that takes a register or memory, and the one that takes a number.
    fn put_integer(&mut self, codes: [Code; 2], target: General, operand: Integer) {
        match operand {
            Integer::Register(register) => put!(self, codes[0], general(target), general(register)),
            Integer::Word(word) => put!(self, codes[0], general(target), at(RDI, 8 * word)),
            Integer::Number(number) => put!(self, codes[1], general(target), i32::from(number)),
        }
    }
}

impl<const BYTES: usize> Assembler for X86<BYTES> {
    const VECTOR_BYTES: usize = BYTES;
    const VECTORS: usize = Self::SCRATCH;
    const POINTERS: usize = POINTERS.len();
    const STREAMS: bool = true;
    const MASKS: bool = Self::IS_AVX512;
    const PACKS: bool = true;

    fn new(with_listing: bool) -> Self {
        let mut this = Self { with_listing, ..Self::default() };
        CALLEE_SAVED.into_iter().for_each(|register| put!(this, Push_r64, register));
        this
    }

    fn label(&mut self) -> Label {
        self.labels.push(0);
        Label(self.labels.len() - 1)
    }

    fn bind(&mut self, label: Label) {
        self.labels[label.0] = self.instructions.len();
    }

    fn branch(&mut self, left: General, condition: Condition, right: Integer, target: Label) {
        self.put_integer([Cmp_r64_rm64, Cmp_rm64_imm32], left, right);
        self.jump(if let Condition::Less = condition { Jl_rel32_64 } else { Jge_rel32_64 }, target);
    }

    fn integer(&mut self, op: IntegerOp, target: General, operand: Integer) {
        let codes = match op {
            IntegerOp::Move => [Mov_r64_rm64, Mov_rm64_imm32],
            IntegerOp::Add => [Add_r64_rm64, Add_rm64_imm32],
            IntegerOp::Sub => [Sub_r64_rm64, Sub_rm64_imm32],
            IntegerOp::And => [And_r64_rm64, And_rm64_imm32],
            IntegerOp::Mul => [Imul_r64_rm64, INVALID],
            IntegerOp::ShiftRight => [INVALID, Shr_rm64_imm8],
        };
        self.put_integer(codes, target, operand);
    }

    fn store_word(&mut self, word: usize, source: General) {
        put!(self, Mov_rm64_r64, at(RDI, 8 * word), general(source));
    }

    fn constant(&mut self, target: Vector, lane: Lane, bits: u64) {
        let constant = self.repeated(if lane.bytes() == 8 { bits } else { bits << 32 | bits });
        put!(self, Self::LOAD, Self::whole(target), constant);
    }

    fn elements(&mut self, target: Vector, width: Width) {
        if Self::IS_AVX512 {
            put!(self, EVEX_Vpbroadcastd_zmm_k1z_r32, zmm(target), ECX);
        } else {
            put!(self, VEX_Vmovd_xmm_rm32, xmm(target), ECX);
            put!(self, VEX_Vpbroadcastd_ymm_xmmm32, ymm(target), xmm(target));
        }
        if width != Width::One {
            let lanes = self.pooled(std::array::from_fn(|at| (at as u32 / 4).to_le_bytes()[at % 4]));
            put!(self, Self::instruction(LaneOp::Add, Lane::I32), Self::whole(target), Self::whole(target), lanes);
        }
    }

    fn load(&mut self, target: Vector, address: Address, width: Width) {
        self.load_elements(target, address, width);
    }

    fn store(&mut self, address: Address, source: Vector, width: Width) {
        if width == Width::Streamed {
            self.streams = true;
            let code = Self::pick(VEX_Vmovntps_m256_ymm, EVEX_Vmovntps_m512_zmm);
            put!(self, code, memory(address, 0), Self::whole(source));
        } else if width == Width::Packed {
            let code = Self::pick(VEX_Vmovups_ymmm256_ymm, EVEX_Vmovups_zmmm512_k1z_zmm);
            put!(self, code, memory(address, 0), Self::whole(source));
        } else if width == Width::Halves {
            put!(self, Self::TO_HALVES, memory(address, 0), Self::whole(source), 0);
        } else if Self::IS_AVX512 {
            self.store_avx512(address, source, width);
        } else {
            self.store_avx2(address, source, width);
        }
    }

    fn prefetch(&mut self, address: Address) {
        put!(self, Prefetcht0_m8, memory(address, 0));
    }

    fn copy(&mut self, target: Vector, source: Vector) {
        if target != source {
            let code = Self::pick(VEX_Vmovaps_ymm_ymmm256, EVEX_Vmovaps_zmm_k1z_zmmm512);
            put!(self, code, Self::whole(target), Self::whole(source));
        }
    }

    fn mask_first_lanes(&mut self) {
        self.set_part();
    }

    fn copy_masked(&mut self, target: Vector, source: Vector, lane: Lane) {
        self.copy_part(target, source, lane);
    }

    fn exchange(&mut self, target: Vector, source: Vector, lane: Lane, distance: usize) {
        let (target, source) = (Self::whole(target), Self::whole(source));
        let bytes = distance * lane.bytes();
        // Of four things, the neighbours change places, or the pairs do.
        let order = if matches!(bytes, 4 | 16) { 0b10_11_00_01 } else { 0b01_00_11_10 };
        match (bytes, Self::IS_AVX512) {
            (..16, false) => put!(self, VEX_Vpshufd_ymm_ymmm256_imm8, target, source, order),
            (..16, true) => put!(self, EVEX_Vpshufd_zmm_k1z_zmmm512b32_imm8, target, source, order),
            (_, false) => put!(self, VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, target, source, source, 1),
            (_, true) => put!(self, EVEX_Vshuff32x4_zmm_k1z_zmm_zmmm512b32_imm8, target, source, source, order),
        }
    }

    fn apply(&mut self, op: LaneOp, lane: Lane, target: Vector, operands: &[Vector]) {
        if Self::IS_AVX512 {
            self.operate_avx512(op, lane, target, operands);
        } else {
            self.operate_avx2(op, lane, target, operands);
        }
    }

    fn apply_packed(&mut self, op: LaneOp, bytes: usize, target: Vector, operands: &[Vector]) {
        let code = Self::packed_instruction(op, bytes);
        put!(self, code, Self::whole(target), Self::whole(operands[0]), Self::whole(operands[1]));
    }

    fn finish(mut self) -> Option<Assembled> {
        if self.streams {
            put!(self, Sfence);
        }
        put!(self, VEX_Vzeroupper);
        CALLEE_SAVED.into_iter().rev().for_each(|register| put!(self, Pop_r64, register));
        put!(self, Retnq);
        if let Some(trampoline) = self.trampoline {
            self.bind(trampoline);
            self.write_trampoline();
        }

        // Every branch has a 32-bit distance, so its length is known before its target is.
        let (mut encoder, mut addresses) = (Encoder::new(64), vec![ORIGIN]);
        for (number, instruction) in self.instructions.iter().enumerate() {
            let length = encoder.encode(instruction, addresses[number]).expect("the instruction exists");
            addresses.push(addresses[number] + length as u64);
        }
        let (mut code, mut listing) = (encoder.take_buffer(), String::new());
        for (instruction, span) in self.instructions.iter_mut().zip(addresses.windows(2)) {
            if instruction.op0_kind() == iced_x86::OpKind::NearBranch64 {
                let target = addresses[self.labels[instruction.near_branch64() as usize]];
                instruction.set_near_branch64(target);
                let end = (span[1] - ORIGIN) as usize;
                code[end - 4..end].copy_from_slice(&(target.wrapping_sub(span[1]) as u32).to_le_bytes());
            }
            if self.with_listing {
                let _ = write!(listing, "  {:X}  ", span[0]);
                FastFormatter::new().format(instruction, &mut listing);
                listing.push('\n');
            }
        }
        let constants = self.constants.iter().rev().flatten().copied();
        Some(Assembled { bytes: constants.chain(code).collect(), entry: size_of_val(&self.constants[..]), listing })
    }
}
