// Carries totals between the tiles of a long line, in one pass and in a fixed grouping.
//
// Write a tile's number along the axis in base RADIX. If it ends in k digits RADIX - 1, the tile
// publishes the total of the RADIX^k tiles that end with it: one node for each tile, as in a
// Fenwick tree. The prefix of a tile is then, for each of its digits d, d nodes of that level.
//
// So the grouping depends on the length alone, rounding errors grow with its logarithm, and no
// chain of waits is longer than the tree is high. Blocks take their tiles from a counter and wait
// only for lower numbers, whose blocks are running already: there can be no deadlock.
#pragma once
#include "fold/nodes.cuh"

constexpr int RADIX_BITS = Policy::RADIX_BITS, MOST_LEVELS = 30 / RADIX_BITS + 1;
constexpr u32 RADIX = 1 << RADIX_BITS;

// The first packet of a lane's node, `back` tiles before this one. The counter comes first, and the
// last tile of a line has no node.
DEVICE Packet* node_of(const Tile& tile, u32 back, int lane) {
  const u32 number = tile.number - (back + tile.beyond) * (INNER > 1 ? tile.args.inner_tiles : 1);
  return reinterpret_cast<Packet*>(tile.args.scratch + 128) + u64(number) * PACKETS * LANES + lane;
}

DEVICE u32 take_ticket(const Arguments& args) {
  __shared__ u32 ticket;
  if (threadIdx.x == 0) ticket = atomicAdd(reinterpret_cast<u32*>(args.scratch), 1);
  __syncthreads();
  return ticket;
}

DEVICE u32 digit_of(const Tile& tile, int level) {
  return tile.along >> level * RADIX_BITS & RADIX - 1;
}

// One warp folds one level's nodes for up to WARP lanes, each peer taking a few nodes in a row.
DEVICE void fold_level(const Tile& tile, int level, int lane, State& result) {
  constexpr int SHARE = RADIX > PEERS ? RADIX / PEERS : 1;
  const int count = digit_of(tile, level), first = own_run() % PEERS * SHARE;
  const u32 width = 1 << level * RADIX_BITS, into_own = tile.along % width;
  const auto node = [&](int sibling) {
    return node_of(tile, into_own + 1 + (count - 1 - sibling) * width, lane);
  };
  constexpr int POLLED = SHARE * PACKETS <= 8 ? PACKETS : 1;  // as registers allow
  constexpr bool ROOMY = THREADS * Policy::MIN_BLOCKS * 80 <= 65536;
  Node nodes[SHARE];
#pragma unroll
  for (int index = 0; index < SHARE; ++index) {
    const bool wanted = first + index < count;
    if (wanted || ROOMY || PAYLOAD > 1)  // Otherwise a branch, which takes fewer registers.
      nodes[index].poll_some<0, POLLED>(node(first + index), wanted);
  }
  // As registers allow, late nodes are waited for together, not with a trip to memory for each.
  for (bool waits = PAYLOAD == 1 && SHARE > 1 && ROOMY; waits;) {
    waits = false;
#pragma unroll
    for (int index = 0; index < SHARE; ++index) {
      const bool missing = (first + index < count) & !nodes[index].ready();
      poll(nodes[index].packets[0], node(first + index), missing);
      waits |= missing;
    }
  }
  Prefix share = {};
#pragma unroll
  for (int index = 0; index < SHARE; ++index)
    if (first + index < count)
      share.append(nodes[index].receive<POLLED>(node(first + index)), tile.args.parameters);
  const State so_far = scan_peers<PEERS>(share.state, tile.args.parameters);
  if (first < count && count <= first + SHARE) result = so_far;
}

// Returns the total of the earlier tiles that differ from this one only in the lowest `levels`
// digits. The whole block calls this, and its warps share the levels. The lowest come last, since
// their nodes are the last to be ready.
DEVICE Prefix earlier_tiles(const Tile& tile, int levels) {
  constexpr int SLICES = (LANES + WARP - 1) / WARP;
  __shared__ State totals[MOST_LEVELS][LANES];
#pragma unroll 1
  for (int job = levels * SLICES - 1 - int(threadIdx.x / WARP); job >= 0; job -= WARPS) {
    const int level = job / SLICES, lane = job % SLICES * WARP + threadIdx.x % (WARP / PEERS);
    const bool idle = (LANES % (WARP / PEERS) && lane >= LANES) || threadIdx.x >= WARPS * WARP;
    if (!idle) fold_level(tile, level, lane, totals[level][lane]);
  }
  __syncthreads();
  Prefix prefix = {};
#pragma unroll 1
  for (int level = 0; level < levels; ++level)
    if (digit_of(tile, level)) prefix.prepend(totals[level][own_lane()], tile.args.parameters);
  return prefix;
}

DEVICE Prefix all_earlier_tiles(const Tile& tile) {
  return earlier_tiles(tile, (32 - __clz(tile.along) + RADIX_BITS - 1) / RADIX_BITS);
}

// Publishes the tile's node. `total` is that of the tile in the threads of the last run.
DEVICE void publish(const Tile& tile, State total) {
  if (tile.along + 1 == tile.args.step_tiles) return;
  const int completed = (__ffs(~tile.along) - 1) / RADIX_BITS;
  if (completed) total = earlier_tiles(tile, completed).then(total, tile.args.parameters);
  if (own_run() == RUNS - 1) send_node(node_of(tile, 0, own_lane()), total);
  if (completed) __syncthreads();  // `earlier_tiles` will use its shared memory again.
}
