// The producer's two ways to move tiles of halves. The host says whether the arrays are MAPPED.
#pragma once
#include "layers/delta_rule/chunked/stage.cuh"

template <class Layout, class T>
DEVICE GlobalTile<T, Layout> global_tile(const Array<T>& array, Place place, int size) {
  const int columns = lesser(size - place.column, TILE);
  return {array, place.batch, place.chunk, place.head, place.column, columns};
}

// By all the threads. Each stores the pieces of y that it next fills with v.
struct ThreadCopies {
  const Layer& layer;

  DEVICE void load_panel(Stage& stage, int panel, Place place) const {
    global_tile<Layouts::k>(layer.k, place, KEY_SIZE).copy_to(stage.keys(panel));
    if constexpr (NEEDS_QUERIES)
      global_tile<Layouts::q>(layer.q, place, KEY_SIZE).copy_to(stage.queries(panel));
  }

  DEVICE void load_values(Stage& stage, int number, Place place) const {
    global_tile<Layouts::VALUES>(layer.VALUES, place, VALUE_SIZE).copy_to(stage.values[number]);
  }

#if MAKES_Y
  DEVICE void begin_store(Buffer&, Place) const {}

  DEVICE void end_store(Buffer& y, Place place) const {
    global_tile<Layouts::y>(layer.y, place, VALUE_SIZE).copy_from(y, false);
  }
#endif
};

#if MAPPED
// By the copy engine. One thread asks for them all, of a warp that has nothing else to load.
struct EngineCopies {
  const Maps& maps;
  const bool asks = uniform(warp_rank()) == 2 && is_elected();

  DEVICE void load_panel(Stage& stage, int panel, Place place) const {
    if (!asks) return;
    maps.k.load(stage.keys(panel), place, stage.loaded);
    if constexpr (NEEDS_QUERIES) maps.q.load(stage.queries(panel), place, stage.loaded);
  }

  DEVICE void load_values(Stage& stage, int number, Place place) const {
    if (asks) maps.VALUES.load(stage.values[number], place, stage.full);
  }

#if MAKES_Y
  DEVICE void begin_store(Buffer& y, Place place) const {
    if (!asks || !place.chunk.count) return;
    publish_tiles();  // Here, and not in its writers, which are the serial chain.
    maps.y.store(y, place);
  }

  DEVICE void end_store(Buffer&, Place) const {
    if (asks) await_stores();
  }
#endif
};
#endif

struct Copies {
  static constexpr int ARRIVALS = (1 + THREADS_COPY) * WARPGROUP;
  const Parameters& parameters;
#if MAPPED
  const EngineCopies engine{parameters};
#endif

  // The engine cannot stop at the end of a packed sequence.
  static DEVICE bool by_engine(Chunk chunk) { return MAPPED && (!PACKED || chunk.count == TILE); }

  // Calls `visit(copies)` with those that move this chunk.
  template <class Visit> DEVICE void of(Chunk chunk, Visit visit) const {
#if MAPPED
    if (by_engine(chunk)) return visit(engine);
#endif
    if constexpr (THREADS_COPY) visit(ThreadCopies{parameters.layer});
  }

  // Stands between the store of one chunk's y and the load of another's v into its place.
  static DEVICE void hand_over(Chunk stored, Chunk loaded) {
    if (MAKES_Y && by_engine(stored) != by_engine(loaded)) sync_warpgroup();
  }

  static DEVICE void arrive(Barrier& barrier) {
    if constexpr (THREADS_COPY) arrive_with_copies(barrier);
    else barrier.arrive();
  }
};
