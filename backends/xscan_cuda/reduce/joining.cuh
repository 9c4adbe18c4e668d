// Joins the tiles of long lines within one launch.
//
// Each block sends its totals, and the one that started last folds them, in a grouping that does
// not depend on which that is. The others are running by then, so there can be no deadlock.
#pragma once
#include "fold/nodes.cuh"

// A line's total, which only one of its threads has.
struct Ending {
  State total;
  bool is_here;
};

// The tiles that hold the same lines. The scratch memory is a counter for each such set, and then
// a node for each line of each tile.
struct Siblings {
  static constexpr int BATCH = PAYLOAD == 1 ? 8 : PACKETS > 2 ? 1 : 4 / PACKETS;  // polled at once
  static constexpr int APART = THREADS / RUNS * PACKETS;  // the packets of one tile
  const Tile& tile;
  const u32 count = tile.args.step_tiles;
  const u32 set = INNER > 1 ? tile.beyond * tile.args.inner_tiles + tile.across : tile.beyond;

  static DEVICE bool& is_last() {
    __shared__ bool last;
    return last;
  }

  // Settles `is_last` by the block's next barrier.
  DEVICE void count_in() const {
    u32* const counter = reinterpret_cast<u32*>(tile.args.scratch) + set;
    if (threadIdx.x == 0) is_last() = atomicAdd(counter, 1) == count - 1;
  }

  DEVICE Packet* node(u32 along) const {
    u8* const nodes = tile.args.scratch + (gridDim.x / count + 3) / 4 * 16;
    const u32 line = own_run() / RUNS * PACKETS * LANES + own_lane();
    return reinterpret_cast<Packet*>(nodes) + ((set * count + along) * APART + line);
  }

  // Run by the whole block. Each run of a line takes a few neighbouring nodes.
  DEVICE Ending fold() const {
    const Parameters& parameters = tile.args.parameters;
    const u32 share = (count + RUNS - 1) / RUNS;
    const u32 first = own_run() % RUNS * share, end = min(first + share, count);
    Prefix own = {};
#pragma unroll 1
    for (u32 along = first; along < end; along += BATCH)
      receive_nodes<BATCH, APART>(own, node(along), end - along, parameters);
    __syncthreads();  // `earlier_runs` uses its shared memory again.
    const State total = earlier_runs(own.state, parameters).then(own.state, parameters);
    return {total, first < end && end == count};
  }
};
