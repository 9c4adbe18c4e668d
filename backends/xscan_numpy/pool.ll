; How threads share a job. They claim its tasks without the GIL.

; The next task, the number of helpers at work, the number of tasks, how many are claimed at once,
; the kernel, and its arguments.
%job = type { i64, i64, i64, i64, ptr, ptr }

declare i32 @sched_yield()

; Do tasks until none is left (returns 0) or `claims` claims have been made (returns 1).
define i64 @work(ptr %job, i64 %worker, i64 %claims) nounwind {
entry:
  %fields = load %job, ptr %job
  %tasks = extractvalue %job %fields, 2
  %grain = extractvalue %job %fields, 3
  %kernel = extractvalue %job %fields, 4
  %arguments = extractvalue %job %fields, 5
  br label %claim
claim:
  %made = phi i64 [ 1, %entry ], [ %more, %run ]
  %start = atomicrmw add ptr %job, i64 %grain seq_cst
  %any = icmp slt i64 %start, %tasks
  br i1 %any, label %run, label %done
run:
  %end = add i64 %start, %grain
  %whole = icmp slt i64 %end, %tasks
  %stop = select i1 %whole, i64 %end, i64 %tasks
  call void %kernel(ptr %arguments, i64 %start, i64 %stop, i64 %worker)
  %more = add i64 %made, 1
  %enough = icmp eq i64 %made, %claims
  br i1 %enough, label %pause, label %claim
pause:
  ret i64 1
done:
  ret i64 0
}

; Work as a helper, whom `dismiss` waits for. One that comes after `dismiss` finds no task.
define i64 @help(ptr %job, i64 %worker, i64 %claims) nounwind {
  %helpers = getelementptr %job, ptr %job, i32 0, i32 1
  atomicrmw add ptr %helpers, i64 1 seq_cst
  %unfinished = call i64 @work(ptr %job, i64 %worker, i64 %claims)
  atomicrmw sub ptr %helpers, i64 1 seq_cst
  ret i64 %unfinished
}

; Withdraw the tasks that are unclaimed, and wait for those that helpers have begun.
define void @dismiss(ptr %job) nounwind {
entry:
  %helpers = getelementptr %job, ptr %job, i32 0, i32 1
  %count = getelementptr %job, ptr %job, i32 0, i32 2
  %tasks = load i64, ptr %count
  store atomic i64 %tasks, ptr %job seq_cst, align 8
  br label %look
look:
  %busy = load atomic i64, ptr %helpers seq_cst, align 8
  %idle = icmp eq i64 %busy, 0
  br i1 %idle, label %done, label %wait
wait:
  call i32 @sched_yield()
  br label %look
done:
  ret void
}
