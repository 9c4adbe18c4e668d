// The mover: brings each chunk's operands into shared memory, and takes its y out.

template <class Y> DEVICE Piece<Y> narrowed(const Piece<float>& values) {
  Piece<Y> result;
#pragma unroll
  for (int i = 0; i < PIECE; ++i) result.item[i] = cast<Y>(values.item[i]);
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
    const int columns = STATE_SIZE % TILE ? lesser(STATE_SIZE - column, TILE) : TILE;
    return {array, work.batch, chunk, work.group, column, columns};
  }

  DEVICE void load_B_and_C(Stage& stage, Chunk chunk) const {
#pragma unroll (PARTS == 1 ? PANELS : 1)  // Splitting floats takes much code.
    for (int panel = 0; panel < PANELS; ++panel) {
      const auto B = of_panel<Layouts::B>(layer.B, chunk, panel);
#if SUMMARY
      copy_one(B, stage.B[panel]);
#else
      copy_two(B, stage.B[panel], of_panel<Layouts::C>(layer.C, chunk, panel), stage.C[panel]);
#endif
    }
  }

  template <class Layout, class T>
  DEVICE void load_units(Matrix (&matrices)[UNITS], const Array<T>& array, Chunk chunk) const {
    const auto window = [&](int number) { return of_unit<Layout>(array, chunk, number); };
    if (UNITS == 2 && PARTS == 1 && work.units == 2) {
      copy_two(window(0), matrices[0], window(1), matrices[UNITS - 1]);
    } else {
#pragma unroll 1
      for (int number = 0; number < (PARTS == 1 ? 1 : work.units); ++number)
        copy_one(window(number), matrices[number]);
    }
  }

  DEVICE void load_entries(Stage& stage, Chunk chunk) const {
    const int number = team_rank() / TILE, t = team_rank() % TILE, time = chunk.start + t;
    if (number >= work.units || t >= chunk.count) return;
    const int h = work.unit(number).head;
    stage.entries[number].dt.begin_copy(t, layer.dt.at(work.batch, time, h));
    stage.entries[number].log_decay.begin_copy(t, layer.log_decay.at(work.batch, time, h));
  }

  // Asks L2 for those operands of the next chunk that the mover will have to wait for.
  DEVICE void look_ahead(Chunk chunk) const {
    const int start = chunk.start + chunk.count;
    const Chunk next{start, lesser(work.end.time - start, TILE)};
#pragma unroll
    for (int number = 0; number < UNITS; ++number)
      of_unit<Layouts::x>(layer.x, next, number).prepare_copy();
#pragma unroll
    for (int panel = 0; panel < PANELS && PARTS > 1; ++panel) {
      of_panel<Layouts::B>(layer.B, next, panel).prepare_copy();
      if constexpr (!SUMMARY) of_panel<Layouts::C>(layer.C, next, panel).prepare_copy();
    }
  }

  // Writes out the y that the carriers have left in place of x.
  DEVICE void drain(Stage& stage) const {
    const Chunk chunk = stage.chunk[team_warp()];
#pragma unroll
    for (int number = 0; number < UNITS; ++number) {
      if (number > 0 && number == work.units) break;
      Matrix& matrix = stage.x[number];
      Piece<Types::y> pieces[PIECES];
#pragma unroll
      for (int j = 0; j < PIECES; ++j) {
        float* const numbers = matrix.number(piece_line(j), PIECE * piece_index());
        if constexpr (PARTS > 1) pieces[j] = narrowed<Types::y>(vector_at<PIECE>(numbers));
        else pieces[j] = shared_at<Piece<Types::y>>(piece_address(matrix, 0, j));
      }
      const auto y = of_unit<Layouts::y>(layer.y, chunk, number);
#pragma unroll
      for (int j = 0; j < PIECES; ++j) y.write(j, pieces[j]);
    }
    // Tiles of halves are drained and filled in the same pieces, each by one thread.
    if constexpr (PARTS > 1) sync_threads(MOVER_BARRIER, TEAM);
    else __syncwarp();
  }

  // Arrives for what was copied asynchronously, and for what was stored.
  static DEVICE void announce(Barrier& barrier) {
    barrier.arrive_after_copies();
    barrier.arrive();
  }

  // On the first lap each stage counts as done, and holds an empty chunk.
  DEVICE void run() const {
    Ring ring;
    work.each_chunk([&](Chunk chunk) {
      Stage& stage = ring.stage();
      stage.done.await(ring.lap ^ 1);
      load_entries(stage, chunk);
      load_B_and_C(stage, chunk);
      announce(stage.loaded);
#if STAGED_GATE
      load_units<Layouts::z>(stage.z, layer.z, chunk);
#endif
      if constexpr (!SUMMARY) drain(stage);
      load_units<Layouts::x>(stage.x, layer.x, chunk);
      if (lane_id() == 0) stage.chunk[team_warp()] = chunk;
      announce(stage.ready);
      look_ahead(chunk);
      ring.advance();
    });
#pragma unroll 1
    for (int left = STAGES; left > 0; --left, ring.advance()) {
      ring.stage().done.await(ring.lap ^ 1);
      if constexpr (!SUMMARY) drain(ring.stage());
    }
  }
};
