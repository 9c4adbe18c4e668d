// One function for each PTX instruction of Hopper's copy engine (TMA). Elsewhere they trap.
//
// One thread asks for a whole copy. A load makes a `Barrier` await its bytes too, so that thread,
// or one that follows it, must arrive there afterwards. The engine sees shared memory as `wgmma`
// does: `publish_tiles` must follow the setting up of such a barrier, and the writing of a source.
#pragma once
#include "include/ptx.cuh"

// The driver's description of an array of four axes, and of the *box* of it that one copy moves.
struct alignas(64) TensorMap { u8 opaque[128]; };

// The first element of a box, fastest axis first. What lies outside the array is loaded as zero,
// and is not stored.
struct Corner { int at[4]; };

#if HOPPER
#define BULK(...) asm volatile(__VA_ARGS__)
#else
#define BULK(...) __trap()
#endif
#define BOX "[%0, {%1, %2, %3, %4}]"
#define BOX_OPERANDS \
  "l"(&map), "r"(corner.at[0]), "r"(corner.at[1]), "r"(corner.at[2]), "r"(corner.at[3])

// True in one lane of a whole warp, the same one every time.
DEVICE bool is_elected() {
  u32 elected = 0;
  BULK("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.b32 %0, 1, 0, one; }" : "=r"(elected));
  return elected;
}

DEVICE void expect_bytes(Barrier& barrier, u32 bytes) {
  BULK("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;"
       :: "r"(shared_address(&barrier)), "r"(bytes) : "memory");
}

DEVICE void load_box(u32 target, const TensorMap& map, Corner corner, u32 bytes, Barrier& barrier) {
  expect_bytes(barrier, bytes);
  BULK("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%5], " BOX
       ", [%6];" :: BOX_OPERANDS, "r"(target), "r"(shared_address(&barrier)) : "memory");
}

// Both ends and the size are multiples of 16 bytes.
DEVICE void load_bytes(u32 target, const void* source, u32 bytes, Barrier& barrier) {
  expect_bytes(barrier, bytes);
  BULK("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
       :: "r"(target), "l"(source), "r"(bytes), "r"(shared_address(&barrier)) : "memory");
}

DEVICE void prefetch_map(const TensorMap& map) { BULK("prefetch.tensormap [%0];" :: "l"(&map)); }

DEVICE void store_box(const TensorMap& map, Corner corner, u32 source) {
  BULK("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group " BOX ", [%5];"
       :: BOX_OPERANDS, "r"(source) : "memory");
}

// Adds to what is there. That repeats bit for bit only if a launch adds to each element once.
DEVICE void add_box(const TensorMap& map, Corner corner, u32 source) {
  BULK("cp.reduce.async.bulk.tensor.4d.global.shared::cta.add.bulk_group " BOX ", [%5];"
       :: BOX_OPERANDS, "r"(source) : "memory");
}

// Waits until this thread's stores have read their sources, as it must before the block ends.
DEVICE void await_stores() {
  BULK("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// The same in two halves, so that loads which are asked for between them are not waited for.
DEVICE void commit_stores() { BULK("cp.async.bulk.commit_group;" ::: "memory"); }
DEVICE void await_committed_stores() { BULK("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

#undef BOX_OPERANDS
#undef BOX
#undef BULK
