//! A warm run calls the allocator for its outputs alone.

use std::alloc::{self, GlobalAlloc, System};
use std::cell::Cell;
use std::sync::Barrier;
use std::sync::atomic::AtomicUsize;
use std::thread;

use frit_cpu::Executor;
use frit_ir::graph::Attention;
use frit_ir::host::{Closure, Host};
use frit_ir::symbols::{self, Guards};
use frit_ir::{ReduceOp, View};

use super::*;

static IN_PROCESS: AtomicUsize = AtomicUsize::new(0);
thread_local!(static IN_THREAD: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: alloc::Layout) -> *mut u8 {
        IN_PROCESS.fetch_add(1, Relaxed);
        IN_THREAD.set(IN_THREAD.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: alloc::Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The one small buffer.
const FOR_THE_OUTPUT: usize = 1;

const WIDTH: i64 = 16 * 4 * 12;
const MOST_IMAGES: usize = 9;

/// Rounds of every kind of work on a symbolic number of images, with a call to `meet` in each.
fn every_kind(cpu: &Cpu, rounds: usize, meet: Arc<dyn Fn() + Send + Sync>) -> (Arc<Plan>, Guards) {
    symbols::trace(&[7], |symbols| {
        let (mut graph, images) = (Builder::default(), symbols[0]);
        let with_images = |sizes: &[i64]| [images].into_iter().chain(shape(sizes)).collect::<Shape>();
        let (rows, pixels, heads) = (with_images(&[WIDTH]), with_images(&[1, 16, 4, 12]), with_images(&[2, 24, 16]));
        let mut x = graph.input(DType::F32, &rows, Role::Plain);
        let index = graph.input(DType::I64, &rows, Role::Plain);
        let matrix = graph.input(DType::F32, &shape(&[16, 16]), Role::Constant);
        let filters =
            [Role::Constant, Role::Plain].map(|role| graph.input(DType::F32, &shape(&[1, 16, 16, 3, 3]), role));
        let closure: Closure = Arc::new(move |operands, results| {
            meet();
            results[0].bytes.copy_from_slice(operands[0].bytes);
            Ok(())
        });
        let host = Host::new("meet", closure);
        for _ in 0..rounds {
            x = graph.node(Op::Reshape, &[x], &[images * (WIDTH / 16), Dim::new(16)]);
            x = graph.like(Op::Matmul, &[x, matrix]);
            x = graph.like(Op::Map(ScalarOp::Tanh), &[x]);
            x = graph.node(Op::Reshape, &[x], &pixels);
            x = filters.into_iter().fold(x, |x, weight| graph.convolve(x, weight));
            let turned = View::of_axes(5, [0, 1, 4, 3, 2].map(Some));
            x = graph.node(Op::View(Box::new(turned)), &[x], &with_images(&[1, 12, 4, 16]));
            x = graph.like(Op::Map(ScalarOp::Tanh), &[x]);
            x = graph.node(Op::Reshape, &[x], &heads);
            let options = Attention { causal: true, scale_bits: 1f32.to_bits() };
            let attended = graph.like(Op::Attention(options), &[x, x, x]);
            let totals = graph.node(Op::Output(1), &[attended], &heads[..3]);
            let slope = graph.like(Op::AttentionGradient(options), &[x, x, x, attended, totals, x]);
            x = graph.like(Op::Map(ScalarOp::Add), &[attended, slope]);
            x = graph.node(Op::Reshape, &[x], &rows);
            x = graph.like(Op::Scan(ReduceOp::Max, 1), &[x]);
            x = graph.like(Op::Sort { axis: 1, descending: true }, &[x]);
            let gathered = graph.like(Op::Gather(1), &[x, index]);
            x = graph.like(Op::Scatter { axis: 1, accumulate: false }, &[x, index, gathered]);
            x = graph.like(Op::Host(Box::new(host.clone())), &[x]);
        }
        let sums = graph.node(Op::Reduce(ReduceOp::Sum, 1), &[x], &with_images(&[1]));
        graph.plan(cpu, sums)
    })
}

fn inputs(cpu: &Cpu) -> [Buffer; 5] {
    let count = MOST_IMAGES * WIDTH as usize;
    let wavy = |count| cpu.upload(HostVector::new((0..count).map(|at| (at as f32).sin() / 8.0).collect())).unwrap();
    let index = cpu.upload(HostVector::new((0..count as i64).map(|at| at * 7 % WIDTH).collect())).unwrap();
    [wavy(count), index, wavy(16 * 16), wavy(16 * 16 * 9), wavy(16 * 16 * 9)]
}

#[test]
fn several_callers_allocate_only_outputs_even_as_sizes_change() {
    const CALLERS: usize = 3;
    let _turn = turn();
    for executor in [Executor::Jit, Executor::Interpreter] {
        // The barrier makes every run overlap with the others.
        let (cpu, everyone) = (Cpu::new(executor, 1), Barrier::new(CALLERS));
        let (plan, guards) = every_kind(&cpu, 20, Arc::new(move || _ = everyone.wait()));
        let mut kinds: Vec<_> = plan.steps.iter().map(|step| step.name().trim_end_matches("+loops")).collect();
        kinds.sort_unstable();
        kinds.dedup();
        assert!(plan.steps.len() > 200 && kinds.len() == 10, "{} steps of {kinds:?}", plan.steps.len());

        let (executable, inputs) = (cpu.prepare(plan).unwrap(), inputs(&cpu));
        let sizes = [7, MOST_IMAGES as i64, 6].map(|images| guards.bind(vec![images]).unwrap());
        let round = |first: usize| {
            [0, 1, 2].map(|offset| {
                let before = IN_THREAD.get();
                let output = run(&*executable, &inputs, &sizes[(first + offset) % 3]);
                (IN_THREAD.get() - before, floats(&cpu, &output))
            })
        };
        let outcomes = thread::scope(|scope| {
            let callers = [0, 1, 2].map(|first| scope.spawn(move || [0, 0, first].map(round)));
            callers.map(|caller| caller.join().unwrap())
        });
        for (count, sums) in outcomes.iter().flat_map(|[.., warm]| warm) {
            assert_eq!(*count, FOR_THE_OUTPUT);
            assert!(outcomes[0][0].iter().any(|(_, first)| first == sums), "a kept launch had other sizes");
        }
    }
}

#[test]
fn the_workers_allocate_nothing_and_an_idle_plan_holds_no_arena() {
    let _turn = turn();
    let cpu = Cpu::new(Executor::Jit, 3);
    let (plan, guards) = every_kind(&cpu, 2, Arc::new(|| ()));
    let (executable, inputs, bindings) = (cpu.prepare(plan).unwrap(), inputs(&cpu), guards.bind(vec![7]).unwrap());
    let before = live_bytes();
    let count = |_| {
        let before = IN_PROCESS.load(Relaxed);
        run(&*executable, &inputs, &bindings);
        IN_PROCESS.load(Relaxed) - before
    };
    // A worker's scratch grows whenever it first meets a larger task, which is a matter of chance.
    let mut counts: Vec<_> = (0..100).map(count).collect();
    counts.sort_unstable();
    assert_eq!(counts[50], FOR_THE_OUTPUT);
    assert_eq!(live_bytes() - before, 4 * (1 + 36) * 16 * 16, "only the packed constants remain");
}

#[test]
fn a_small_arena_is_not_allocated() {
    let _turn = turn();
    let (cpu, mut graph) = (Cpu::new(Executor::Jit, 1), Builder::default());
    let x = graph.input(DType::F32, &shape(&[16]), Role::Plain);
    let sums = (0..3).fold(x, |x, _| graph.like(Op::Scan(ReduceOp::Sum, 0), &[x]));
    let (executable, inputs) = (cpu.prepare(graph.plan(&cpu, sums)).unwrap(), [filled(&cpu, 16, 1.0)]);
    assert_eq!(floats(&cpu, &run(&*executable, &inputs, &Bindings::default()))[..4], [1.0, 4.0, 10.0, 20.0]);
    let before = IN_THREAD.get();
    run(&*executable, &inputs, &Bindings::default());
    assert_eq!(IN_THREAD.get() - before, FOR_THE_OUTPUT);
}
