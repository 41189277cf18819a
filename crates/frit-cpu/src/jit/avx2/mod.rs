//! The assembler for x86-64 with AVX2, FMA and F16C.
//!
//! Generated code follows the System V convention on every operating system.
//!
//! | Register | Holds |
//! | --- | --- |
//! | `rdi` | the frame, which is the argument |
//! | `rcx`, `rdx` | the position in the tile, and where its loop ends |
//! | `rax` | scratch |
//! | the other eleven | addresses of buffers |
//! | `ymm0` to `ymm14` | values |
//! | `ymm15` | scratch |
//!
//! Constants lie just before the code, and are addressed from `rip`.

use std::fmt::Write;

use frit_ir::DType;
use iced_x86::Code::{self, *};
use iced_x86::Register::{self, *};
use iced_x86::{Encoder, FastFormatter, IcedError, Instruction, MemoryOperand};

use crate::jit::assembler::{
    Address, Assembled, Assembler, Condition, General, Integer, IntegerOp, Label, Vector, Width,
};
use crate::program::{Lane, LaneOp};

const POINTERS: [Register; 11] = [RSI, R8, R9, R10, R11, RBX, RBP, R12, R13, R14, R15];
const CALLEE_SAVED: [Register; 6] = [RBX, RBP, R12, R13, R14, R15];
const SCRATCH: Vector = 15;

/// The address that the code is encoded for. Only distances from it matter.
const ORIGIN: u64 = 1 << 24;

type Bytes = [u8; 32];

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
mod calls;

fn ymm(vector: Vector) -> Register {
    YMM0 + vector as u32
}

fn xmm(vector: Vector) -> Register {
    XMM0 + vector as u32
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
pub struct Avx2 {
    /// The target of a branch is the number of a label until `finish`.
    instructions: Vec<Instruction>,
    /// The instruction that each label stands before.
    labels: Vec<usize>,
    /// Nearest to the code first.
    constants: Vec<Bytes>,
    /// The code that saves every register around `call_routine`, if anything needs it.
    trampoline: Option<Label>,
    streams: bool,
}

impl Avx2 {
    fn put(&mut self, instruction: Result<Instruction, IcedError>) {
        self.instructions.push(instruction.expect("the operands suit the instruction"));
    }

    fn jump(&mut self, code: Code, target: Label) {
        self.put(Instruction::with_branch(code, target.0 as u64));
    }

    fn pooled(&mut self, bytes: Bytes) -> MemoryOperand {
        let known = self.constants.iter().position(|constant| *constant == bytes);
        let number = known.unwrap_or_else(|| {
            self.constants.push(bytes);
            self.constants.len() - 1
        });
        at(RIP, ORIGIN as usize - size_of::<Bytes>() * (number + 1))
    }

    fn repeated(&mut self, word: u64) -> MemoryOperand {
        self.pooled(bytemuck::cast([word; 4]))
    }

    /// Puts the low `bytes` of each lane side by side at the start of each half of the scratch register.
    fn pack(&mut self, source: Vector, bytes: usize) {
        let order = self.pooled(std::array::from_fn(|at| (at % 16 / bytes % 4 * 4 + at % bytes) as u8));
        put!(self, VEX_Vpshufb_ymm_ymm_ymmm256, ymm(SCRATCH), ymm(source), order);
    }

    /// `codes` has the form that takes a register or memory, and the one that takes a number.
    fn put_integer(&mut self, codes: [Code; 2], target: General, operand: Integer) {
        match operand {
            Integer::Register(register) => put!(self, codes[0], general(target), general(register)),
            Integer::Word(word) => put!(self, codes[0], general(target), at(RDI, 8 * word)),
            Integer::Number(number) => put!(self, codes[1], general(target), number),
        }
    }
}

impl Assembler for Avx2 {
    const VECTOR_BYTES: usize = size_of::<Bytes>();
    const VECTORS: usize = SCRATCH;
    const POINTERS: usize = POINTERS.len();

    fn new() -> Self {
        let mut this = Self::default();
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
        put!(self, VEX_Vmovups_ymm_ymmm256, ymm(target), constant);
    }

    fn elements(&mut self, target: Vector, width: Width) {
        put!(self, VEX_Vmovd_xmm_rm32, xmm(target), ECX);
        put!(self, VEX_Vpbroadcastd_ymm_xmmm32, ymm(target), xmm(target));
        if width != Width::One {
            let lanes = self.pooled(bytemuck::cast([0u32, 1, 2, 3, 4, 5, 6, 7]));
            put!(self, VEX_Vpaddd_ymm_ymm_ymmm256, ymm(target), ymm(target), lanes);
        }
    }

    fn load(&mut self, target: Vector, address: Address, width: Width) {
        let size = address.dtype.size_in_bytes();
        // For half a register and for a whole one.
        let [half, whole] = match (address.dtype, size) {
            (DType::I8, _) => [VEX_Vpmovsxbd_xmm_xmmm32, VEX_Vpmovsxbd_ymm_xmmm64],
            (DType::I16, _) => [VEX_Vpmovsxwd_xmm_xmmm64, VEX_Vpmovsxwd_ymm_xmmm128],
            (_, 1) => [VEX_Vpmovzxbd_xmm_xmmm32, VEX_Vpmovzxbd_ymm_xmmm64],
            (_, 2) => [VEX_Vpmovzxwd_xmm_xmmm64, VEX_Vpmovzxwd_ymm_xmmm128],
            _ => [VEX_Vmovups_xmm_xmmm128, VEX_Vmovups_ymm_ymmm256],
        };
        match (width, size) {
            (Width::One, 8) => put!(self, VEX_Vbroadcastsd_ymm_m64, ymm(target), memory(address, 0)),
            (Width::One, 4) => put!(self, VEX_Vbroadcastss_ymm_m32, ymm(target), memory(address, 0)),
            (Width::One, _) => {
                let broadcast = if size == 1 { VEX_Vpbroadcastb_ymm_xmmm8 } else { VEX_Vpbroadcastw_ymm_xmmm16 };
                put!(self, broadcast, ymm(target), memory(address, 0));
                put!(self, whole, ymm(target), xmm(target));
            }
            (Width::Lanes(4), ..=4) => put!(self, half, xmm(target), memory(address, 0)),
            _ => put!(self, whole, ymm(target), memory(address, 0)),
        }
    }

    fn store(&mut self, address: Address, mut source: Vector, width: Width) {
        let (size, target) = (address.dtype.size_in_bytes(), memory(address, 0));
        let lanes = match width {
            Width::One => 1,
            Width::Lanes(lanes) => lanes,
            Width::Streamed => {
                self.streams = true;
                return put!(self, VEX_Vmovntps_m256_ymm, target, ymm(source));
            }
        };
        if size < 4 && lanes > 1 {
            self.pack(source, size);
            source = SCRATCH;
        }
        match (size * lanes, size) {
            (1, _) => put!(self, VEX_Vpextrb_r32m8_xmm_imm8, target, xmm(source), 0),
            (2, _) => put!(self, VEX_Vpextrw_r32m16_xmm_imm8, target, xmm(source), 0),
            (4, _) => put!(self, VEX_Vmovss_m32_xmm, target, xmm(source)),
            (8, 1) => {
                put!(self, VEX_Vmovss_m32_xmm, target, xmm(source));
                put!(self, VEX_Vextracti128_xmmm128_ymm_imm8, xmm(SCRATCH), ymm(source), 1);
                put!(self, VEX_Vmovss_m32_xmm, memory(address, 4), xmm(SCRATCH));
            }
            (8, _) => put!(self, VEX_Vmovq_xmmm64_xmm, target, xmm(source)),
            (16, 2) => {
                put!(self, VEX_Vpermq_ymm_ymmm256_imm8, ymm(SCRATCH), ymm(source), 0b1000);
                put!(self, VEX_Vmovups_xmmm128_xmm, target, xmm(SCRATCH));
            }
            (16, _) => put!(self, VEX_Vmovups_xmmm128_xmm, target, xmm(source)),
            _ => put!(self, VEX_Vmovups_ymmm256_ymm, target, ymm(source)),
        }
    }

    fn prefetch(&mut self, address: Address) {
        put!(self, Prefetcht0_m8, memory(address, 0));
    }

    fn copy(&mut self, target: Vector, source: Vector) {
        if target != source {
            put!(self, VEX_Vmovaps_ymm_ymmm256, ymm(target), ymm(source));
        }
    }

    fn exchange(&mut self, target: Vector, source: Vector, lane: Lane, distance: usize) {
        match distance * lane.bytes() {
            4 => put!(self, VEX_Vpshufd_ymm_ymmm256_imm8, ymm(target), ymm(source), 0b10_11_00_01),
            8 => put!(self, VEX_Vpshufd_ymm_ymmm256_imm8, ymm(target), ymm(source), 0b01_00_11_10),
            _ => put!(self, VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, ymm(target), ymm(source), ymm(source), 1),
        }
    }

    fn apply(&mut self, op: LaneOp, lane: Lane, target: Vector, operands: &[Vector]) {
        self.operate(op, lane, target, operands);
    }

    fn finish(mut self, with_listing: bool) -> Assembled {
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
            if with_listing {
                let _ = write!(listing, "  {:X}  ", span[0]);
                FastFormatter::new().format(instruction, &mut listing);
                listing.push('\n');
            }
        }
        let constants = self.constants.iter().rev().flatten().copied();
        Assembled { bytes: constants.chain(code).collect(), entry: size_of_val(&self.constants[..]), listing }
    }
}
