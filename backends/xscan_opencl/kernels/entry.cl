// The kernel: gathers its arguments, and hands the group's share to `fold`.

#define BUFFER(T, name) global T* name,
kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void sweep(
    EACH_BUFFER Parameters parameters, Place origin, LAYOUT_ARGUMENT) {
#undef BUFFER
#define BUFFER(T, name) name,
  const Buffers buffers = {EACH_BUFFER};
  Layout layout = LAYOUT;
#define KNOWN(loop, track, value) layout.loop.stride.at[track] = value;
  EACH_KNOWN_STRIDE(KNOWN)
  local Shared shared;
  fold(buffers, layout, corner_of_group(layout, origin), &shared, parameters);
}
