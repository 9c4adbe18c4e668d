// Hands the totals of tiles on to later blocks, for the middles of long windows.
//
// Each tile publishes its total, and that of its last few steps: its tail. Above the totals is a
// tree, in which a node is the total of RADIX nodes of the level below. A range of tiles takes its
// two ragged ends from each level, and leaves the rest to the next. The packets, and the order of
// blocks that rules out a deadlock, are those of a scan.
#pragma once
#include "groups/segments.cuh"
#include "scan/lookback.cuh"

struct Tree {
  u32 held;    // The tiles of a line that hold elements.
  u32 whole;   // How far back the tile is whose tail starts a middle.
  u32 levels;  // Those that a middle may reach.
  u32 size;    // The nodes of a line: the tails, and then each level.
};

constexpr int TAILS = -1, SLICES = (LANES + WARP - 1) / WARP;

DEVICE Packet* node_at(const Tile& tile, const Tree& tree, int level, u32 index, int lane) {
  if (level > TAILS) index += tree.held;
  for (int below = 0; below < level; ++below) index += tree.held >> below * RADIX_BITS;
  const u64 line = u64(tile.beyond) * tile.args.inner_tiles + tile.across;
  Packet* first = reinterpret_cast<Packet*>(tile.args.scratch + 128);
  return first + (line * tree.size + index) * PACKETS * LANES + lane;
}

// Up to RADIX successive nodes of a level.
struct Nodes {
  int level;
  u32 first, count;

  // One warp awaits and folds them, each peer taking a few. One peer calls `take(their total)`.
  template <typename Take>
  DEVICE void fold(const Tile& tile, const Tree& tree, int lane, Take take) const {
    constexpr int SHARE = RADIX > PEERS ? RADIX / PEERS : 1, APART = PACKETS * LANES;
    const int skipped = own_run() % PEERS * SHARE, left = count - skipped;
    const Packet* own = node_at(tile, tree, level, first + skipped, lane);
    Prefix share = {};
    receive_nodes<SHARE, APART>(share, own, left, tile.args.parameters);
    const State so_far = scan_peers<PEERS>(share.state, tile.args.parameters);
    if (0 < left && left <= SHARE) take(so_far);
  }
};

// The parts of a middle, in order: a tail, the left ends going up, the right ends coming down.
DEVICE Nodes part_of_middle(const Tile& tile, const Tree& tree, bool has_tail, u32 part) {
  if (!part) return {TAILS, tile.along - tree.whole, has_tail};
  const bool is_left = part <= tree.levels;
  const int level = is_left ? part - 1 : 2 * tree.levels - part, bits = level * RADIX_BITS;
  const u32 from = max(tile.along + 1, tree.whole) - tree.whole, to = min(tile.along, tree.held);
  const u32 low = from + (1u << bits) - 1 >> bits, high = max(to >> bits, low);
  const u32 left_end = min(low + RADIX - 1 & -RADIX, high), right = max(high & -RADIX, left_end);
  return is_left ? Nodes{level, low, left_end - low} : Nodes{level, right, high - right};
}

DEVICE int lane_in(int slice) { return slice * WARP + threadIdx.x % (WARP / PEERS); }

// Publishes the nodes above that end with this tile, whose own total has been sent.
DEVICE void publish_above(const Tile& tile, const Tree& tree) {
  const int slice = WARPS - 1 - threadIdx.x / WARP, lane = lane_in(slice);
  if (slice >= SLICES || tile.along >= tree.held) return;
#pragma unroll 1
  for (u32 level = 1, end = tile.along + 1; level < tree.levels && end % RADIX == 0; ++level) {
    const Nodes below = {int(level) - 1, end - RADIX, RADIX};
    end /= RADIX;
    below.fold(tile, tree, lane, [&](const State& total) {
      send_node(node_at(tile, tree, level, end - 1, lane), total);
    });
  }
}

// Returns the middle of this thread's line. The whole block calls this, and its warps share the
// parts, which they leave in `parts`.
DEVICE Maybe middle_of(const Tile& tile, const Tree& tree, bool has_tail, Maybe (*parts)[LANES]) {
  const u32 count = 2 * tree.levels + 1;
#pragma unroll 1
  for (u32 job = threadIdx.x / WARP; job < count * SLICES; job += WARPS) {
    const int lane = lane_in(job % SLICES);
    const Nodes nodes = part_of_middle(tile, tree, has_tail, job / SLICES);
    Maybe& part = parts[job / SLICES][lane];
    if (nodes.count) nodes.fold(tile, tree, lane, [&](const State& total) { part = {total, 1}; });
    else if (own_run() % PEERS == 0) part = {};
  }
  __syncthreads();
  Maybe middle = parts[0][own_lane()];
#pragma unroll 1
  for (u32 part = 1; part < count; ++part)
    middle = joined<true>(middle, parts[part][own_lane()], tile.args.parameters);
  return middle;
}
