// The producer: copies in what the other warpgroups read, as far ahead as there are stages.
#pragma once
#include "include/bulk.cuh"
#include "layers/delta_rule/backward/stages.cuh"

struct Producer {
  const Layer& layer;
  Units units;
  Keys keys;

  // Copies a part of a record.
  template <int BYTES = TILE_BYTES>
  static DEVICE void request(void* target, const void* source, Barrier& full) {
    if constexpr (HOPPER) {
      if (threadIdx.x == 0) load_bytes(shared_address(target), source, BYTES, full);
    } else {
#pragma unroll
      for (int first = 0; first < BYTES; first += 16 * WARPGROUP) {
        const int at = first + 16 * thread_rank();
        if (at < BYTES) copy_async(shared_address(target) + at, (const u8*)source + at);
      }
    }
  }

  DEVICE void request_unit(const Work& work, int head, int unit) {
    const Record& record = work.record(head, unit);
    UnitStage& stage = units.await_empty();
    constexpr int FACTOR_BYTES = sizeof(stage.factors) + !BY_CHANNEL * sizeof(stage.cumsum);
    request<FACTOR_BYTES>(&stage.factors, &work.record(head, 0).factors, stage.full);
    request(&stage.errors, &record.errors, stage.full);
    request(&stage.credits, &record.credits, stage.full);
#pragma unroll
    for (int consumer = 0; consumer < CONSUMERS; ++consumer) {
      // A consumer with no panel gets another's, and nothing comes of it: its q and k are zeros.
      const int panel = lesser(work.panel(consumer), PANELS - 1);
      request(&stage.state[consumer], &record.state[panel], stage.full);
      request(&stage.gradient[consumer], &record.gradient[panel], stage.full);
    }
    work.value_tile<Layouts::dy>(layer.dy, head, unit).copy_to(stage.dy);
    arrive_with_copies(stage.full);
    units.advance();
  }

  DEVICE void request_keys(const Work& work) {
    KeyStage& stage = keys.await_empty();
#pragma unroll 1
    for (int consumer = 0; consumer < CONSUMERS; ++consumer) {
      work.key_tile<Layouts::q>(layer.q, work.panel(consumer)).copy_to(stage.q[consumer]);
      work.key_tile<Layouts::k>(layer.k, work.panel(consumer)).copy_to(stage.k[consumer]);
    }
    arrive_with_copies(stage.full);
    keys.advance();
  }

  DEVICE void take(const Work& work) {
#pragma unroll 1
    for (int head = work.first_head(); head < work.end_head(); ++head) {
#pragma unroll 1
      for (int unit = 0; unit < UNITS_PER_HEAD; ++unit) request_unit(work, head, unit);
      if (head == work.first_head()) request_keys(work);  // They are not needed sooner.
    }
  }
};
