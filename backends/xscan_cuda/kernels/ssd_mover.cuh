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

  // Gates the y that a carrier has left in place of x, and writes it out.
  DEVICE void drain(Matrix& matrix, Chunk chunk, int number) const {
    auto z = of_unit<Layouts::z>(layer.z, chunk, number);
    z.fetch();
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
    const auto y = of_unit<Layouts::y>(layer.y, chunk, number);
#pragma unroll
    for (int j = 0; j < PIECES; ++j) y.write(j, pieces[j]);
  }

  DEVICE void drain(Stage& stage) const {
    if constexpr (!SUMMARY) {
      const Chunk chunk = stage.chunk;
#pragma unroll
      for (int number = 0; number < UNITS; ++number) drain(stage.x[number], chunk, number);
      sync_threads(MOVER_BARRIER, TEAM);
    }
  }

  // Asks L2 for the next chunk's x, and for the z that will be needed when this chunk is drained.
  DEVICE void look_ahead(Chunk chunk) const {
    const int start = chunk.start + chunk.count;
    const Chunk next{start, lesser(work.end - start, TILE)};
#pragma unroll
    for (int number = 0; number < UNITS; ++number) {
#if PREFETCH & 1
      of_unit<Layouts::x>(layer.x, next, number).prefetch_lines();
#endif
#if PREFETCH & 2
      if constexpr (GIVEN<Types::z> && !SUMMARY)
        of_unit<Layouts::z>(layer.z, chunk, number).prefetch_lines();
#endif
    }
#if PREFETCH & 4
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      of_panel<Layouts::B>(layer.B, next, panel).prefetch_lines();
      if (!SUMMARY) of_panel<Layouts::C>(layer.C, next, panel).prefetch_lines();
    }
#endif
  }

  static DEVICE void announce(Barrier& barrier) {
    barrier.arrive_after_copies();
    arrive_as_warp(barrier);
  }

  // On the first lap each stage counts as done, with an empty chunk to drain.
  DEVICE void run() const {
    Ring ring;
    work.each_chunk([&](Chunk chunk) {
      Stage& stage = ring.stage();
      stage.done.await(ring.lap ^ 1);
      load_B_and_C(stage, chunk);
      announce(stage.loaded);
      drain(stage);
      load_x(stage, chunk);
      if (team_rank() == 0) stage.chunk = chunk;
      announce(stage.ready);
      look_ahead(chunk);
      ring.advance();
    });
#pragma unroll 1
    for (int left = STAGES; left > 0; --left, ring.advance()) {
      ring.stage().done.await(ring.lap ^ 1);
      drain(ring.stage());
    }
  }
};
