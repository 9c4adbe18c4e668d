// Each accessor's part of the tile, in shared memory. The block copies it in memory order, so any
// layout is read and written in whole cache lines, and each thread then finds its run in it.
#pragma once
#include "fold/memory.cuh"
#include "fold/tiling.cuh"

constexpr int CACHE_LINE = 128;

extern __shared__ __align__(16) u8 tile_memory[];

// It has `steps` slots for each line: STEPS, or one for the results of a reduction.
template <typename T, int ACCESSOR, int steps = STEPS>
struct SharedTile {
  static constexpr auto staging = STAGING[ACCESSOR];
  static constexpr int lanes = staging.lanes;  // 1 if the accessor is broadcast across the lanes
  static constexpr int slots = THREADS * ITEMS / LANES * lanes / STEPS * steps;

  // Padding after each run spreads the threads over the banks.
  static DEVICE constexpr u32 padded(u32 slot) {
    return slot + slot / (ITEMS * lanes) * staging.padding;
  }

  static DEVICE T* at(u32 slot) {
    return reinterpret_cast<T*>(tile_memory + staging.offset) + padded(slot);
  }

  static DEVICE T* own_item(int item) {
    return at(own_run() * ITEMS * lanes + own_lane() % lanes) + item * lanes;
  }

  template <int COUNT>
  static DEVICE Pack<T, COUNT> read(const Tile& tile, int first) {
    Pack<T, COUNT> pack;
    if constexpr (staging.offset < 0) {  // A position is its own offset.
      const i64 start = tile.origin(ACCESSOR, STEPS) + tile.offset(ACCESSOR, own_coord());
#pragma unroll
      for (int item = 0; item < COUNT; ++item)
        pack.items[item] = start + tile.offset(ACCESSOR, coord_of((first + item) * LANES));
    } else if constexpr (lanes == 1) {
      pack = *reinterpret_cast<const Pack<T, COUNT>*>(own_item(first));
    } else {
#pragma unroll
      for (int item = 0; item < COUNT; ++item) pack.items[item] = *own_item(first + item);
    }
    return pack;
  }

  template <int COUNT>
  static DEVICE void write(int first, const Pack<T, COUNT>& pack) {
    if constexpr (lanes == 1) {
      *reinterpret_cast<Pack<T, COUNT>*>(own_item(first)) = pack;
    } else {
#pragma unroll
      for (int item = 0; item < COUNT; ++item) *own_item(first + item) = pack.items[item];
    }
  }

  static DEVICE void load(const Tile& tile, Coord extent) {
    if constexpr (staging.offset >= 0) {
      if (packs_fit(extent)) load_packs<staging.width, 64>(tile, extent);
      else load_packs<1, 1>(tile, extent);
    }
  }

  static DEVICE void store(const Tile& tile, Coord extent) {
    if (packs_fit(extent)) store_packs<staging.width, 64>(tile, extent);
    else store_packs<1, 1>(tile, extent);
  }

  // Asks for one element of each cache line.
  static DEVICE void prefetch(const Tile& tile, Coord extent) {
    if constexpr (staging.offset >= 0 && staging.stride != 0)
      for_packs<CACHE_LINE / sizeof(T), 64>(tile, extent, [](int, T* global, bool inside) {
        if (inside) prefetch_to_l2(global);
      });
  }

 private:
  // Whether the edge of the array falls between packs.
  static DEVICE bool packs_fit(Coord extent) {
    return (lanes > 1 ? extent.inner : extent.step) % staging.width == 0;
  }

  // The pack that holds an element and those that follow it in the tile.
  template <int WIDTH>
  static DEVICE Pack<T, WIDTH>* pack_at(T* global) {
    return reinterpret_cast<Pack<T, WIDTH>*>(staging.stride < 0 ? global - (WIDTH - 1) : global);
  }

  template <int WIDTH, int UNROLL>
  static DEVICE void load_packs(const Tile& tile, Coord extent) {
    constexpr bool mirrored = staging.stride < 0 && WIDTH > 1;
    T* shared = at(threadIdx.x * WIDTH);
    if constexpr (COPIES_ASYNC<Pack<T, WIDTH>> && !mirrored) {
      const u32 target = __cvta_generic_to_shared(shared);
      for_packs<WIDTH, UNROLL>(tile, extent, [&](int slot, T* global, bool inside) {
        copy_async(target + padded(slot) * sizeof(T), pack_at<WIDTH>(global), inside);
      });
    } else {
      for_packs<WIDTH, UNROLL>(tile, extent, [&](int slot, T* global, bool inside) {
        const auto pack = load_global(pack_at<WIDTH>(global), inside);
        *reinterpret_cast<Pack<T, WIDTH>*>(shared + padded(slot)) =
            mirrored ? pack.reversed() : pack;
      });
    }
  }

  template <int WIDTH, int UNROLL>
  static DEVICE void store_packs(const Tile& tile, Coord extent) {
    const T* shared = at(threadIdx.x * WIDTH);
    for_packs<WIDTH, UNROLL>(tile, extent, [&](int slot, T* global, bool inside) {
      const auto pack = *reinterpret_cast<const Pack<T, WIDTH>*>(shared + padded(slot));
      store_global(pack_at<WIDTH>(global), staging.stride < 0 ? pack.reversed() : pack, inside);
    });
  }

  // Calls `visit(slot, element, whether it is within extent)` for this thread's share of the tile's
  // packs. The slots are counted from the thread's first.
  template <int WIDTH, int UNROLL, typename Visit>
  static DEVICE void for_packs(const Tile& tile, Coord extent, Visit visit) {
    if (slots < THREADS * WIDTH && threadIdx.x * WIDTH >= slots) return;
    const Coord start = coord_of<steps, lanes>(threadIdx.x * WIDTH);
    u8* global = tile.args.buffers[ACCESSOR];
    global += (tile.origin(ACCESSOR, steps) + offset(tile, start)) * sizeof(T);
#pragma unroll UNROLL
    for (int slot = 0; slot < slots; slot += THREADS * WIDTH) {
      const Coord coord = coord_of<steps, lanes>(slot);
      visit(slot, reinterpret_cast<T*>(global), coord < extent - start);
      // Successive packs are one of very few distances apart, so stepping beats multiplying.
      global += offset(tile, coord_of<steps, lanes>(slot + THREADS * WIDTH) - coord) * sizeof(T);
    }
  }

  // As `Tile::offset`, but a stride of 1 or -1 along the tile's fastest side becomes an immediate.
  static DEVICE i64 offset(const Tile& tile, Coord coord) {
    if (staging.stride == 0) return tile.offset(ACCESSOR, coord);
    int& fastest = lanes > 1 ? coord.inner : coord.step;
    const int known = fastest * staging.stride;
    fastest = 0;
    return tile.offset(ACCESSOR, coord) + known;
  }
};

// Fills the input tiles. Blocks that wait, for each other or for their arithmetic, load in bursts;
// asking the cache for the tile LOOKAHEAD further on keeps memory busy in between.
DEVICE void load_inputs(const Tile& tile) {
#define LOAD(n, T) SharedTile<T, n>::load(tile, tile.extent(tile.args.readable));
  EACH_INPUT(LOAD)
#undef LOAD
  if (Policy::LOOKAHEAD && tile.number + Policy::LOOKAHEAD < gridDim.x) {
    const Tile later(tile.args, tile.number + Policy::LOOKAHEAD);
#define PREFETCH(n, T) SharedTile<T, n>::prefetch(later, later.extent(tile.args.readable));
    EACH_INPUT(PREFETCH)
#undef PREFETCH
  }
  await_copies();
  __syncthreads();
}

// Calls `visit(item, its lifted state)` for each item of this thread's run, in order. The items are
// read GROUP at a time, and `flush(first item)` follows each group.
template <typename Visit, typename Flush>
DEVICE void walk_run(const Tile& tile, Visit visit, Flush flush) {
#pragma unroll
  for (int first = 0; first < ITEMS; first += GROUP) {
    Inputs group[GROUP];
#define READ(n, T)                                                          \
  const auto pack##n = SharedTile<T, n>::template read<GROUP>(tile, first); \
  _Pragma("unroll") for (int item = 0; item < GROUP; ++item) group[item].m##n = pack##n.items[item];
    EACH_INPUT(READ)
#undef READ
#pragma unroll
    for (int item = 0; item < GROUP; ++item)
      visit(first + item, lift(group[item], tile.args.parameters));
    flush(first);
  }
}

template <typename T, int OUTPUT, int steps = STEPS>
using OutputTile = SharedTile<T, Policy::FIRST_OUTPUT + OUTPUT, steps>;

// Writes the outputs, once every thread has left its own in shared memory.
template <int steps>
DEVICE void store_outputs(const Tile& tile, Coord extent) {
  __syncthreads();
#define STORE(n, T) OutputTile<T, n, steps>::store(tile, extent);
  EACH_OUTPUT(STORE)
#undef STORE
}
