// Tiles: each track's part of the box, in shared memory.
//
// The block copies a tile in memory order, so any layout is read and written in whole lines. Each
// thread then finds its run in the tile. The planner describes each track in STAGING.

constexpr int CACHE_LINE = 128;

extern __shared__ __align__(16) u8 tile_memory[];

// A tile has `steps` slots for each line: STEPS, or one for the results of a reduction.
template <typename T, int TRACK, int steps = STEPS>
struct Tile {
  static constexpr Staging staging = STAGING[TRACK];
  static constexpr int lanes = staging.lanes;  // 1 if the track is broadcast across the lanes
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
  static DEVICE Pack<T, COUNT> read(const Box& box, int first) {
    Pack<T, COUNT> pack;
    if constexpr (staging.offset < 0) {  // A position is its own offset.
      const i64 start = box.origin(TRACK, STEPS) + box.offset(TRACK, own_place());
#pragma unroll
      for (int item = 0; item < COUNT; ++item)
        pack.items[item] = start + box.offset(TRACK, place_of((first + item) * LANES));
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

  static DEVICE void load(const Box& box, Place extent) {
    if constexpr (staging.offset >= 0) {
      if (packs_fit(extent)) load_packs<staging.width, 64>(box, extent);
      else load_packs<1, 1>(box, extent);
    }
  }

  static DEVICE void store(const Box& box, Place extent) {
    if (packs_fit(extent)) store_packs<staging.width, 64>(box, extent);
    else store_packs<1, 1>(box, extent);
  }

  // Asks for one element of each cache line.
  static DEVICE void prefetch(const Box& box, Place extent) {
    if constexpr (staging.offset >= 0 && staging.stride != 0)
      for_packs<CACHE_LINE / sizeof(T), 64>(box, extent, [](int, T* global, bool inside) {
        if (inside) prefetch_to_l2(global);
      });
  }

 private:
  // Whether the edge of the array falls between packs.
  static DEVICE bool packs_fit(Place extent) {
    return (lanes > 1 ? extent.inner : extent.step) % staging.width == 0;
  }

  // The pack that holds an element and those that follow it in the box.
  template <int WIDTH>
  static DEVICE Pack<T, WIDTH>* pack_at(T* global) {
    return reinterpret_cast<Pack<T, WIDTH>*>(staging.stride < 0 ? global - (WIDTH - 1) : global);
  }

  template <int WIDTH, int UNROLL>
  static DEVICE void load_packs(const Box& box, Place extent) {
    constexpr bool mirrored = staging.stride < 0 && WIDTH > 1;
    T* shared = at(threadIdx.x * WIDTH);
    if constexpr (CAN_FETCH<Pack<T, WIDTH>> && !mirrored) {
      const u32 target = __cvta_generic_to_shared(shared);
      for_packs<WIDTH, UNROLL>(box, extent, [&](int slot, T* global, bool inside) {
        fetch(target + padded(slot) * sizeof(T), pack_at<WIDTH>(global), inside);
      });
    } else {
      for_packs<WIDTH, UNROLL>(box, extent, [&](int slot, T* global, bool inside) {
        const auto pack = load_global(pack_at<WIDTH>(global), inside);
        *reinterpret_cast<Pack<T, WIDTH>*>(shared + padded(slot)) =
            mirrored ? pack.reversed() : pack;
      });
    }
  }

  template <int WIDTH, int UNROLL>
  static DEVICE void store_packs(const Box& box, Place extent) {
    const T* shared = at(threadIdx.x * WIDTH);
    for_packs<WIDTH, UNROLL>(box, extent, [&](int slot, T* global, bool inside) {
      const auto pack = *reinterpret_cast<const Pack<T, WIDTH>*>(shared + padded(slot));
      store_global(pack_at<WIDTH>(global), staging.stride < 0 ? pack.reversed() : pack, inside);
    });
  }

  // Calls `visit(slot, element, whether it is within extent)` for this thread's share of the tile's
  // packs. The slots are counted from the thread's first.
  template <int WIDTH, int UNROLL, typename Visit>
  static DEVICE void for_packs(const Box& box, Place extent, Visit visit) {
    if (slots < THREADS * WIDTH && threadIdx.x * WIDTH >= slots) return;
    const Place start = place_of<steps, lanes>(threadIdx.x * WIDTH);
    u8* global =
        box.args.buffers[TRACK] + (box.origin(TRACK, steps) + offset(box, start)) * sizeof(T);
#pragma unroll UNROLL
    for (int slot = 0; slot < slots; slot += THREADS * WIDTH) {
      const Place place = place_of<steps, lanes>(slot);
      visit(slot, reinterpret_cast<T*>(global), place < extent - start);
      // Successive packs are one of very few distances apart, so stepping beats multiplying.
      global += offset(box, place_of<steps, lanes>(slot + THREADS * WIDTH) - place) * sizeof(T);
    }
  }

  // As `Box::offset`, but a stride of 1 or -1 along the tile's fastest side becomes an immediate.
  static DEVICE i64 offset(const Box& box, Place place) {
    if (staging.stride == 0) return box.offset(TRACK, place);
    int& fastest = lanes > 1 ? place.inner : place.step;
    const int known = fastest * staging.stride;
    fastest = 0;
    return box.offset(TRACK, place) + known;
  }
};

// Fills the input tiles. Blocks that wait, for each other or for their arithmetic, load in bursts;
// asking the cache for the box AHEAD of this one keeps memory busy in between.
DEVICE void load_inputs(const Box& box) {
#define LOAD(n, T) Tile<T, n>::load(box, box.extent(box.args.readable));
  EACH_INPUT(LOAD)
#undef LOAD
  if (AHEAD && box.number + AHEAD < gridDim.x) {
    const Box later(box.args, box.number + AHEAD);
#define PREFETCH(n, T) Tile<T, n>::prefetch(later, later.extent(box.args.readable));
    EACH_INPUT(PREFETCH)
#undef PREFETCH
  }
  await_fetches();
  __syncthreads();
}

// A thread reads and writes its run GROUP items at a time.
DEVICE void read_group(const Box& box, int first, Inputs (&group)[GROUP]) {
#define READ(n, T)                                                  \
  const auto pack##n = Tile<T, n>::template read<GROUP>(box, first); \
  _Pragma("unroll") for (int item = 0; item < GROUP; ++item) group[item].m##n = pack##n.items[item];
  EACH_INPUT(READ)
#undef READ
}

// Calls `visit(item, its lifted state)` for each item of this thread's run, in order, and
// `flush(first item)` after each group.
template <typename Visit, typename Flush>
DEVICE void walk_run(const Box& box, Visit visit, Flush flush) {
#pragma unroll
  for (int first = 0; first < ITEMS; first += GROUP) {
    Inputs group[GROUP];
    read_group(box, first, group);
#pragma unroll
    for (int item = 0; item < GROUP; ++item)
      visit(first + item, lift(group[item], box.args.parameters));
    flush(first);
  }
}
