// Solves for what a chunk's tokens write, as far as that needs no state.
//
// A token's error is its v, less what it recalls of the entering state and of the earlier tokens'
// errors. That is a triangular system, errors = x - recalls @ errors, whose inverse is made here.
// In reverse the credits solve its transpose, with beta on the later token of each pair.
#pragma once
#include "layers/delta_rule/chunked/by_channel.cuh"

// The keys count as alike if the squares of a token's recalls sum to more than this.
constexpr float MOST_OVERLAP = 0.7f;

struct IntraChunk {
  const Work& work;
  const int number;
  const int warp = uniform(warp_rank());

  // Writes the weights of this warp's tokens.
  DEVICE void weigh_tokens(Stage& stage, Solution& solution, Norms norms) const {
    const int i = lane_id() % 2, t = pair_row(i);
    const float key = i ? norms.keys.second : norms.keys.first, with_beta = key * stage.beta[t];
    const float query = float(work.layer.scale) * (i ? norms.queries.second : norms.queries.first);
    const float write = REVERSE ? key : with_beta, recall = -(REVERSE ? with_beta : key);
    const float cumsum = BY_CHANNEL ? 0 : stage.cumsum[t];
    const float whole = BY_CHANNEL ? 0 : stage.cumsum[TILE - 1];
    if (lane_id() % 4 >= 2) return;
    solution.in_scores.set(t, recall, query, write);
    solution.with_state.set(t, recall * fast_exp2(cumsum), query * fast_exp2(cumsum),
                            write * fast_exp2(whole - cumsum));
    if (!BY_CHANNEL && t == 0) stage.decay[0] = fast_exp2(whole);
  }

  // Gives a block the weights of both its tokens, and any decay that all channels share. If its
  // rows are the `later` tokens, it holds recalls, and otherwise reads.
  static DEVICE Block weighted(const Block& block, int k, bool later, Stage& stage,
                               Weights& weights) {
    const auto rows = [&](float* values) {
      return Block::of([&](int i) { return both(values[pair_row(i)]); });
    };
    const auto columns = [&](float* values) {
      return Block::of([&](int i) { return pair_at(values, pair_column(k, i)); });
    };
    const Block result = block * rows(later ? weights.recall : weights.write) *
                         columns(later ? weights.write : weights.read);
    if constexpr (BY_CHANNEL || !GIVEN<Types::log_decay>) return result;
    const Block sign = filled(later ? 1 : -1);
    return result * fast_exp2(sign * rows(stage.cumsum) - sign * columns(stage.cumsum));
  }

  // Returns whether this warp's keys are alike, going by the later of each thread's two rows.
  DEVICE bool weigh_scores(Scores& scores, Stage& stage, Weights& weights) const {
    const auto squares = [](const Block& x) { return total((x * x).get(1) + (x * x).get(3)); };
    scores.recalls = weighted(scores.recalls, warp, true, stage, weights)
                         .where([](int t, int s) { return s < t; });
    scores.reads = weighted(scores.reads, warp, false, stage, weights)
                       .where([](int s, int t) { return s <= t; });
    scores.recalls.set(2, {}), scores.reads.set(1, {});
    float overlap = squares(scores.recalls);
#pragma unroll
    for (int j = 0; j < SLICES - 1; ++j) {
      scores.beside[j] = weighted(scores.beside[j], column_of(j, warp), j < warp, stage, weights);
      if (j < warp) overlap += squares(scores.beside[j]);
    }
    return __any_sync(ALL_LANES, sum_over_lanes<4>(overlap) > MOST_OVERLAP);
  }

  template <int PARTS> DEVICE void finish(const Scores& scores, Solution& solution) const {
    const auto inverse = solution.inverse<PARTS>();
    const auto reads = solution.reads<PARTS>().transposed();
#pragma unroll
    for (int j = 0; j < SLICES - 1; ++j)
      if (NEEDS_QUERIES || j < warp)
        HalfBlock<Half, PARTS>::of(scores.beside[j])
            .store(j < warp ? inverse : reads, column_of(j, warp), warp);
    if constexpr (NEEDS_QUERIES) HalfBlock<Half, PARTS>::of(scores.reads).store(reads, warp, warp);
    invert(inverse, scores.recalls, warp);
  }

  DEVICE void solve(Stage& stage, const Solutions& solutions) const {
    Products products{stage};
    Norms norms;
    Scores scores;
    if constexpr (NORMALIZE) norms = products.norms(warp, work.layer.norm_floor);
    else if constexpr (!BY_CHANNEL) products.begin_recalls();
    if constexpr (BY_CHANNEL) scores = scores_by_channel(stage, warp);
    else products.begin_reads();

    Solution& solution = solutions.await_empty();
    weigh_tokens(stage, solution, norms);
    sync_warpgroup();
    if constexpr (!BY_CHANNEL) scores = products.scores(warp);
    const bool alike = weigh_scores(scores, stage, solution.in_scores);
    if (solution.precise.vote(warp, alike).any()) finish<PRECISE_PARTS>(scores, solution);
    else finish<1>(scores, solution);
    publish_tiles();
    solution.full.arrive();
  }

  // Several of these warpgroups take the chunks in turn.
  DEVICE void run() const {
    Stages stages;
    Solutions solutions;
    int turn = 0;
    work.each_chunk([&](int, Chunk) {
      if (turn++ % Policy::SOLVERS == number) {
        // Until the stage's last use is known to be over, its barrier may be a whole phase behind.
        if constexpr (Policy::SOLVERS > 1) solutions.await_empty();
        stages.stage().loaded.await(stages.phase);
        if constexpr (THREADS_COPY) publish_tiles();
        solve(stages.stage(), solutions);
      }
      stages.advance(), solutions.advance();
    });
  }
};
