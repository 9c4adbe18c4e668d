// A consumer: takes one panel through a group's heads, and writes its dq and dk.
#pragma once
#include "layers/delta_rule/backward/by_channel.cuh"
#include "layers/delta_rule/backward/by_head.cuh"
#include "layers/delta_rule/backward/projection.cuh"

struct Consumer {
  const Layer& layer;
  const int consumer;
  Units units;
  Keys keys;
  Scores scores;

  // The dot products of rows are the diagonal of a product, which saves unpacking the halves.
  static DEVICE void add_row_dots(float (&parts)[2], Blocks<true> a, Blocks<true, true> b) {
    const int column = block_row(0) - block_column(0);
    Block sums = {};
#pragma unroll
    for (int k = 0; k < SLICES; ++k) sums = product(a.at(0, k), b.at(0, k), sums);
#pragma unroll
    for (int i = 0; i < 2; ++i)
      parts[i] += column == 0 ? sums.get(3 * i).first : column == 1 ? sums.get(3 * i).second : 0;
  }

  DEVICE void take_unit(StateTerms& terms) {
    UnitStage& stage = units.await_full();
    const auto S = stage.state[consumer].tile<true>(), dS = stage.gradient[consumer].tile<true>();
    if constexpr (DECAYS) add_row_dots(terms.through, {S, warp_rank()}, {dS, warp_rank()});
    publish_tiles();
    begin_products(terms.dq, terms.reader, terms.writer);
    multiply(terms.dq, S, stage.dy.tile<Layouts::dy::BY_TIME>(), true);
    multiply(terms.reader, S, stage.credits.tile<true>(), true);
    multiply(terms.writer, dS, stage.errors.tile<true>(), true);
    commit_products();
    await_products(terms.dq, terms.reader, terms.writer);
    stage.empty.arrive();
    units.advance();
  }

  DEVICE void take_head(Panel& panel, int head) {
    const int mild = BY_CHANNEL ? ChannelRun{panel, head}.find_cumsums() : 0;
    StateTerms terms = {};
#pragma unroll 1
    for (int unit = 0; unit < UNITS_PER_HEAD; ++unit) take_unit(terms);
    keys.await_full();
    ScoreStage& stage = scores.await_full();
    publish_tiles();
    if constexpr (BY_CHANNEL) ByChannel{panel, stage}.finish(terms, head, mild);
    else ByHead{panel, head}.finish(terms, stage);
    if (NORMALIZE && head == panel.work.end_head() - 1) Projection{panel}.run(stage);
    stage.empty.arrive();
    scores.advance();
  }

  DEVICE void write(Panel& panel) {
    Buffer &dq = keys.stage().q[consumer], &dk = keys.stage().k[consumer];
    sync_threads(OWN_BARRIERS + consumer, WARPGROUP);
    dq.set_result<true>(panel.dq);
    Accumulator sums;
    each_pair([&](int k, int i) { sums.set(k, i, panel.dk.get(k, i)); });
    dk.set_result<true>(sums);
    sync_threads(OWN_BARRIERS + consumer, WARPGROUP);
    panel.work.key_tile<Rows::dq>(layer.dq, panel.number()).copy_from(dq, false);
    panel.work.key_tile<Rows::dk>(layer.dk, panel.number()).copy_from(dk, false);
    if (NORMALIZE && panel.work.sweep == SWEEPS - 1) Projection{panel}.mend_earlier_sweeps();
    keys.stage().empty.arrive();
    keys.advance();
  }

  DEVICE void take(const Work& work) {
    Panel panel{work, consumer};
    each_pair([&](int k, int i) { panel.dk.set(k, i, {}); });
#pragma unroll 1
    for (int head = work.first_head(); head < work.end_head(); ++head) take_head(panel, head);
    write(panel);
  }
};
