; How threads share a job. None of them holds the GIL here, and a helper never leaves.

; The tasks claimed, the number of tasks, how many are claimed at once, the kernel, its arguments,
; the invitations still to be made, the first seat, the last worker number given out, and the tasks
; taken from the front and from the back.
%job = type { i64, i64, i64, ptr, ptr, i64, ptr, i64, [2 x i64] }

; A helper's state, the lock that it sleeps on, and the next seat. The state is 0 if it is asleep,
; 1 if it is awake and idle, a job's address once it is invited, and that plus 1 while it works.
%seat = type { i64, ptr, ptr }

declare i64 @llvm.smin.i64(i64, i64)
declare i32 @sched_yield()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)

; Do one range of tasks. Returns whether there was any. Odd workers start from the back, so that two
; threads fault on different pages, and each finds in its cache the half that it had last time.
define internal i1 @claim(ptr %job, i64 %worker) nounwind {
entry:
  %at.tasks = getelementptr %job, ptr %job, i32 0, i32 1
  %fields = load { i64, i64, ptr, ptr }, ptr %at.tasks
  %tasks = extractvalue { i64, i64, ptr, ptr } %fields, 0
  %grain = extractvalue { i64, i64, ptr, ptr } %fields, 1
  %kernel = extractvalue { i64, i64, ptr, ptr } %fields, 2
  %arguments = extractvalue { i64, i64, ptr, ptr } %fields, 3
  %claimed = atomicrmw add ptr %job, i64 %grain seq_cst
  %left = sub i64 %tasks, %claimed
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %run, label %done
run:
  %count = call i64 @llvm.smin.i64(i64 %grain, i64 %left)
  %side = and i64 %worker, 1
  %at.taken = getelementptr %job, ptr %job, i32 0, i32 8, i64 %side
  %taken = atomicrmw add ptr %at.taken, i64 %count seq_cst
  %end = sub i64 %tasks, %taken
  %from.back = sub i64 %end, %count
  %odd = trunc i64 %side to i1
  %start = select i1 %odd, i64 %from.back, i64 %taken
  %stop = add i64 %start, %count
  call void %kernel(ptr %arguments, i64 %start, i64 %stop, i64 %worker)
  br label %done
done:
  ret i1 %any
}

; Offer a job to the helpers that have none, until it has made all its invitations.
define internal void @invite(ptr %job) nounwind {
entry:
  %address = ptrtoint ptr %job to i64
  %at.wanted = getelementptr %job, ptr %job, i32 0, i32 5
  %at.first = getelementptr %job, ptr %job, i32 0, i32 6
  br label %next
next:
  %link = phi ptr [ %at.first, %entry ], [ %after, %look ], [ %after, %taken ], [ %after, %wake ]
  %seat = load ptr, ptr %link
  %wanted = load i64, ptr %at.wanted
  %exists = icmp ne ptr %seat, null
  %wants = icmp sgt i64 %wanted, 0
  %goes.on = and i1 %exists, %wants
  br i1 %goes.on, label %look, label %done
look:
  %after = getelementptr %seat, ptr %seat, i32 0, i32 2
  %state = load atomic i64, ptr %seat seq_cst, align 8
  %idle = icmp ule i64 %state, 1
  br i1 %idle, label %offer, label %next
offer:
  %swap = cmpxchg ptr %seat, i64 %state, i64 %address seq_cst seq_cst
  %swapped = extractvalue { i64, i1 } %swap, 1
  br i1 %swapped, label %taken, label %look
taken:
  %fewer = sub i64 %wanted, 1
  store i64 %fewer, ptr %at.wanted
  %asleep = icmp eq i64 %state, 0
  br i1 %asleep, label %wake, label %next
wake:
  %at.lock = getelementptr %seat, ptr %seat, i32 0, i32 1
  %lock = load ptr, ptr %at.lock
  call void @PyThread_release_lock(ptr %lock)
  br label %next
done:
  ret void
}

; Do one's own job until no task is left (returns 0) or `claims` claims have been made (returns 1).
define i64 @work(ptr %job, i64 %claims) nounwind {
entry:
  br label %claim
claim:
  %made = phi i64 [ 1, %entry ], [ %more, %count ]
  call void @invite(ptr %job)
  %any = call i1 @claim(ptr %job, i64 0)
  br i1 %any, label %count, label %done
count:
  %more = add i64 %made, 1
  %enough = icmp eq i64 %made, %claims
  br i1 %enough, label %done, label %claim
done:
  %unfinished = zext i1 %any to i64
  ret i64 %unfinished
}

; Be a helper. After a job, look for the next one `patience` times before going back to sleep.
define void @serve(ptr %seat, i64 %patience) nounwind {
entry:
  %at.lock = getelementptr %seat, ptr %seat, i32 0, i32 1
  %lock = load ptr, ptr %at.lock
  br label %sleep
sleep:
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %look
look:
  %looks = phi i64 [ 0, %sleep ], [ 0, %leave ], [ 0, %accept ], [ 0, %tire ], [ %more, %wait ]
  %state = load atomic i64, ptr %seat seq_cst, align 8
  %idle = icmp eq i64 %state, 1
  br i1 %idle, label %wait, label %accept
wait:
  call i32 @sched_yield()
  %more = add i64 %looks, 1
  %patient = icmp slt i64 %more, %patience
  br i1 %patient, label %look, label %tire
tire:
  %nod = cmpxchg ptr %seat, i64 1, i64 0 seq_cst seq_cst
  %asleep = extractvalue { i64, i1 } %nod, 1
  br i1 %asleep, label %sleep, label %look
accept:
  %working = or i64 %state, 1
  %swap = cmpxchg ptr %seat, i64 %state, i64 %working seq_cst seq_cst
  %accepted = extractvalue { i64, i1 } %swap, 1
  br i1 %accepted, label %join, label %look
join:
  %job = inttoptr i64 %state to ptr
  %at.joined = getelementptr %job, ptr %job, i32 0, i32 7
  %others = atomicrmw add ptr %at.joined, i64 1 seq_cst
  %worker = add i64 %others, 1
  br label %claim
claim:
  %any = call i1 @claim(ptr %job, i64 %worker)
  br i1 %any, label %claim, label %leave
leave:
  store atomic i64 1, ptr %seat seq_cst, align 8
  br label %look
}

; Withdraw the unclaimed tasks and the open invitations, and wait for the helpers that are at work.
define void @dismiss(ptr %job) nounwind {
entry:
  %address = ptrtoint ptr %job to i64
  %working = or i64 %address, 1
  %at.tasks = getelementptr %job, ptr %job, i32 0, i32 1
  %at.first = getelementptr %job, ptr %job, i32 0, i32 6
  %tasks = load i64, ptr %at.tasks
  store atomic i64 %tasks, ptr %job seq_cst, align 8
  br label %next
next:
  %link = phi ptr [ %at.first, %entry ], [ %after, %look ]
  %seat = load ptr, ptr %link
  %after = getelementptr %seat, ptr %seat, i32 0, i32 2
  %exists = icmp ne ptr %seat, null
  br i1 %exists, label %look, label %done
look:
  %swap = cmpxchg ptr %seat, i64 %address, i64 1 seq_cst seq_cst
  %state = extractvalue { i64, i1 } %swap, 0
  %busy = icmp eq i64 %state, %working
  br i1 %busy, label %wait, label %next
wait:
  call i32 @sched_yield()
  br label %look
done:
  ret void
}

; Do a whole job in one call, which Ctrl-C has to wait for. The arguments are its fields.
define void @finish(i64 %tasks, i64 %grain, ptr %kernel, ptr %arguments, i64 %wanted, ptr %seats) nounwind {
entry:
  %job = alloca %job, align 64
  %with.tasks = insertvalue %job zeroinitializer, i64 %tasks, 1
  %with.grain = insertvalue %job %with.tasks, i64 %grain, 2
  %with.kernel = insertvalue %job %with.grain, ptr %kernel, 3
  %with.arguments = insertvalue %job %with.kernel, ptr %arguments, 4
  %with.wanted = insertvalue %job %with.arguments, i64 %wanted, 5
  %fields = insertvalue %job %with.wanted, ptr %seats, 6
  store %job %fields, ptr %job
  call i64 @work(ptr %job, i64 0)
  call void @dismiss(ptr %job)
  ret void
}
