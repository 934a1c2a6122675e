//! Time, traffic and memory as the cluster grows: the table in docs/performance.md.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use super::*;

thread_local!(static HEAP: Cell<isize> = const { Cell::new(0) });

/// The bytes that this thread has allocated and not freed.
pub fn heap() -> isize {
    HEAP.get()
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[allow(unsafe_code, reason = "an allocator is the only way to measure one node's heap")]
// SAFETY: both calls go to the system's allocator unchanged, and the counter allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.set(HEAP.get() + layout.size() as isize);
        // SAFETY: the caller's promises are those that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP.set(HEAP.get() - layout.size() as isize);
        // SAFETY: `pointer` came from `System`, through `alloc` above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The heap of one more node that joins and, like a real one, keeps its own copy of each card, and a view.
fn heap_of_one_node(sim: &mut Sim) -> isize {
    let verifier = Arc::new(Verifier::new("sim", &sim.hosts[0].config.trust));
    sim.verifiers.insert("sim".to_owned(), verifier);
    let index = sim.add(1).start;
    sim.converge(seconds(30));
    let view = sim.node(index).view();
    let before = heap();
    drop((view, sim.hosts[index].node.take()));
    before - heap()
}

fn measure(sim: &mut Sim, nodes: usize) {
    sim.network.loss = 0.01;
    for _ in 0..50 {
        sim.add(nodes / 50);
        sim.run(Duration::from_millis(100));
    }
    let formed = sim.converge(seconds(120));
    let forming = sim.network.bytes / nodes;
    sim.run(seconds(5));

    sim.network.bytes = 0;
    sim.run(seconds(10));
    let at_rest = sim.network.bytes / nodes / 10;

    sim.change(0, |node| node.publish(Vec::new()).unwrap());
    let spread = sim.converge(seconds(10));
    assert_eq!(sim.deaths(), 0);

    sim.kill(nodes - 1);
    let dropped = sim.converge(seconds(30));
    assert_eq!(sim.deaths(), nodes as u64 - 1);
    assert!(at_rest < 740, "{at_rest} B/s");

    let [formed, spread, dropped] = [formed, spread, dropped].map(|time| time.as_secs_f64());
    let (forming, heap) = (forming >> 10, heap_of_one_node(sim) >> 10);
    println!(
        "{nodes} nodes: agree {formed:.2} s after the last start, for {forming} KiB each; a change spreads in {spread:.2} s; \
         a killed node is dropped in {dropped:.2} s; {at_rest} B/s each at rest; {heap} KiB of heap each"
    );
}

#[test]
fn fifty_nodes() {
    for_seeds(1, |sim| measure(sim, 50));
}

#[test]
#[ignore = "long suite"]
fn five_hundred_nodes() {
    for_seeds(1, |sim| measure(sim, 500));
}

#[test]
#[ignore = "long suite"]
fn five_thousand_nodes() {
    for_seeds(1, |sim| measure(sim, 5000));
}
