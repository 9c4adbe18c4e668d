// The producer's two ways to move tiles of halves. The host says whether the arrays are MAPPED.
#pragma once
#include "layers/delta_rule/chunked/stage.cuh"

template <class Layout, class T>
DEVICE GlobalTile<T, Layout> global_tile(const Array<T>& array, Place place, int size) {
  const int columns = lesser(size - place.column, TILE);
  return {array, place.batch, place.chunk, place.head, place.column, columns};
}

#if MAPPED

// By the copy engine. One thread asks for them all, of a warp that has nothing else to load.
struct Copies {
  static constexpr int ARRIVALS = WARPGROUP;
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
    if (asks && place.chunk.count) maps.y.store(y, place);
  }

  DEVICE void end_store(Buffer&, Place) const {
    if (asks) await_stores();
  }
#endif

  static DEVICE void arrive(Barrier& barrier) { barrier.arrive(); }
};

#else

// By all the threads. Each stores the pieces of y that it next fills with v.
struct Copies {
  static constexpr int ARRIVALS = 2 * WARPGROUP;
  const Parameters& parameters;
  const Layer& layer = parameters.layer;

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

  static DEVICE void arrive(Barrier& barrier) { arrive_with_copies(barrier); }
};

#endif
