// The mover: the only team that reads x, B, C and z, and writes y.

DEVICE float fast_silu(float z) { return z * fast_reciprocal(1 + fast_exp2(-LOG2_E * z)); }
DEVICE Pair fast_silu(Pair z) { return {fast_silu(z.first), fast_silu(z.second)}; }

template <class Y, class T, class Z> DEVICE Piece<Y> gated(Piece<T> values, Piece<Z> gates) {
  Piece<Y> result;
#pragma unroll
  for (int i = 0; i < PIECE; i += 2) {
    Pair pair = pair_of(values, i);
    if constexpr (GIVEN<Z>) pair = pair * fast_silu(pair_of(gates, i));
    if constexpr (SAME<Y, float>) pair_at(result.item, i) = pair;
    else *reinterpret_cast<u32*>(result.item + i) = pack<Y>(pair.first, pair.second);
  }
  return result;
}

// Two tiles of halves fit in the mover's registers at once, but only one of floats.
template <class First, class Second>
DEVICE void copy_two(First first, Matrix& first_target, Second second, Matrix& second_target) {
  first.begin_copy();
  if constexpr (PARTS == 1) second.begin_copy();
  first.end_copy(first_target);
  if constexpr (PARTS > 1) second.begin_copy();
  second.end_copy(second_target);
}

template <class Source> DEVICE void copy_one(Source source, Matrix& target) {
  source.begin_copy();
  source.end_copy(target);
}

struct Mover {
  const Work& work;
  const Layer& layer = work.layer;

  // A unit's columns of x, y or z.
  template <class Layout, class T>
  DEVICE Window<T, Layout> of_unit(const Array<T>& array, Chunk chunk, int number) const {
    const Unit unit = work.unit(number);
    return {array, work.batch, chunk, unit.head, unit.first_row, unit.rows};
  }

  // A panel of B or C.
  template <class Layout, class T>
  DEVICE Window<T, Layout> of_panel(const Array<T>& array, Chunk chunk, int panel) const {
    const int column = panel * TILE;
    return {array, work.batch, chunk, work.group, column, lesser(STATE_SIZE - column, TILE)};
  }

  DEVICE void load_B_and_C(Stage& stage, Chunk chunk) const {
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      const auto B = of_panel<Layouts::B>(layer.B, chunk, panel);
#if SUMMARY
      copy_one(B, stage.B[panel]);
#else
      copy_two(B, stage.B[panel], of_panel<Layouts::C>(layer.C, chunk, panel), stage.C[panel]);
#endif
    }
  }

  DEVICE void load_x(Stage& stage, Chunk chunk) const {
    const auto x = [&](int number) { return of_unit<Layouts::x>(layer.x, chunk, number); };
    if constexpr (UNITS == 2) copy_two(x(0), stage.x[0], x(1), stage.x[UNITS - 1]);
    else copy_one(x(0), stage.x[0]);
  }

  DEVICE void load_entries(Stage& stage, Chunk chunk) const {
    const int number = team_rank() / TILE, t = team_rank() % TILE, time = chunk.start + t;
    if (number >= UNITS || t >= chunk.count) return;
    const int h = work.unit(number).head;
    stage.entries[number].dt.begin_copy(t, layer.dt.at(work.batch, time, h));
    stage.entries[number].log_decay.begin_copy(t, layer.log_decay.at(work.batch, time, h));
  }

  // Asks L2 for those operands of the next chunk that the mover will have to wait for.
  DEVICE void look_ahead(Chunk chunk) const {
    const int start = chunk.start + chunk.count;
    const Chunk next{start, lesser(work.end - start, TILE)};
#pragma unroll
    for (int number = 0; number < UNITS; ++number)
      of_unit<Layouts::x>(layer.x, next, number).prepare_copy();
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      of_panel<Layouts::B>(layer.B, next, panel).prepare_copy();
      if constexpr (!SUMMARY) of_panel<Layouts::C>(layer.C, next, panel).prepare_copy();
    }
  }

  // Gates the y that a carrier has left in place of x, and writes it out.
  template <class Gates>
  DEVICE void drain(Matrix& matrix, Chunk chunk, int number, const Gates& z) const {
    const auto y = of_unit<Layouts::y>(layer.y, chunk, number);
    Piece<Types::y> pieces[PIECES];
#pragma unroll
    for (int j = 0; j < PIECES; ++j) {
      if constexpr (PARTS == 1) {
        pieces[j] = shared_at<Piece<Types::y>>(piece_address(matrix, 0, j));
        if constexpr (GIVEN<Types::z>) pieces[j] = gated<Types::y>(pieces[j], z.fetched(j));
      } else {
        float* const numbers = matrix.number(piece_line(j), PIECE * piece_index());
        pieces[j] = gated<Types::y>(vector_at<PIECE>(numbers), z.fetched(j));
      }
    }
#pragma unroll
    for (int j = 0; j < PIECES; ++j) y.write(j, pieces[j]);
  }

  // Waits for the carriers to be done with a stage, calls `refill`, and writes out their y.
  // On the first lap a stage counts as done, and holds an empty chunk.
  template <class Refill> DEVICE void reclaim(Ring ring, Refill refill) const {
    // The gates are read before the wait if the registers can be spared.
    constexpr bool EARLY = PARTS == 1 && Layouts::B::ALIGNED && Layouts::C::ALIGNED;
    Stage& stage = ring.stage();
    const Chunk chunk = stage.chunk[team_warp()];
    const auto gates = [&](int number) { return of_unit<Layouts::z>(layer.z, chunk, number); };
    Window<Types::z, Layouts::z> z[2] = {gates(0), gates(UNITS - 1)};
#pragma unroll
    for (int number = 0; number < UNITS; ++number)
      if constexpr (EARLY && !SUMMARY) z[number].fetch();
    stage.done.await(ring.lap ^ 1);
    refill(stage);
    if constexpr (!SUMMARY) {
#pragma unroll
      for (int number = 0; number < UNITS; ++number) {
        if constexpr (!EARLY) z[number].fetch();
        drain(stage.x[number], chunk, number, z[number]);
      }
      // Tiles of halves are drained and filled in the same pieces, each by one thread.
      if constexpr (PARTS > 1) sync_threads(MOVER_BARRIER, TEAM);
    }
  }

  static DEVICE void announce(Barrier& barrier) {
    barrier.arrive_after_copies();
    arrive_as_warp(barrier);
  }

  DEVICE void run() const {
    Ring ring;
    work.each_chunk([&](Chunk chunk) {
      reclaim(ring, [&](Stage& stage) {
        load_entries(stage, chunk);
        load_B_and_C(stage, chunk);
        announce(stage.loaded);
      });
      Stage& stage = ring.stage();
      load_x(stage, chunk);
      if (lane_id() == 0) stage.chunk[team_warp()] = chunk;
      announce(stage.ready);
      look_ahead(chunk);
      ring.advance();
    });
#pragma unroll 1
    for (int left = STAGES; left > 0; --left, ring.advance()) reclaim(ring, [](Stage&) {});
  }
};
