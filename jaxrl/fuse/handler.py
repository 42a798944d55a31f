"""The function that XLA calls, which shares a batch's blocks among XLA's threads.

It is written in LLVM IR so that no C compiler is needed. The structures are the leading
fields of those in XLA's `c_api.h`, which is in `jax.ffi.include_dir()`.

Each core has a share of the rows, which so tends to stay in its cache from call to call.
Whoever finishes early claims blocks from the other shares. So the caller never waits for a
helper to start, and a busy pool cannot deadlock it. A helper may start after the call has
returned, so whoever finishes last frees the job.

Waking a thread takes longer than a small kernel runs. So a helper that is done may wait at a
mailbox, which every kernel shares, and the next call leaves its job there.
"""

import sys
import time
from string import Template

from jaxrl.fuse import memory
from jaxrl.fuse.ir import Writer

_OPERATIONS_PER_CLAIM = 10_000  # enough that claiming costs nothing
_CLAIMS_PER_THREAD = 2  # with less work than this, waking a thread costs more than it saves
_MAILBOXES = 64

MAILBOXES = f"@mailboxes = global [{_MAILBOXES} x [16 x ptr]] zeroinitializer, align 128"
"""IR for the one copy of them. Each is null, or its own address while a helper waits, or a job."""

PRELUDE = """
%Buffer = type { i64, ptr, i32, ptr, i64, ptr }   ; size, extension, dtype, data, rank, dims
%Buffers = type { i64, ptr, i64, ptr, ptr }       ; size, extension, count, types, buffers
%Attributes = type { i64, ptr, i64, ptr, ptr, ptr }           ; ..., count, types, names, values
; size, extension, api, context, stage, args, rets, attributes
%Frame = type { i64, ptr, ptr, ptr, i32, %Buffers, %Buffers, %Attributes }
%Version = type { i64, ptr, i32, i32 }            ; size, extension, major, minor
%Api = type { i64, ptr, %Version, ptr, [13 x ptr] }           ; ..., version, internal, functions
%Extension = type { i64, i32, ptr, ptr }          ; size, type, next, metadata
%Metadata = type { i64, %Version, i32 }           ; size, version, traits
%Request = type { i64, ptr, ptr, ptr, ptr }       ; size, extension, context, two arguments

define internal ptr @data(ptr %buffers, i64 %number) {
  %slot = getelementptr ptr, ptr %buffers, i64 %number
  %buffer = load ptr, ptr %slot
  %field = getelementptr %Buffer, ptr %buffer, i32 0, i32 3
  %data = load ptr, ptr %field
  ret ptr %data
}

; If XLA is only asking for the handler's metadata, answers it and returns true.
define internal i1 @describe(ptr %frame) {
  %fields = load %Frame, ptr %frame
  %extension = extractvalue %Frame %fields, 1
  %extended = icmp ne ptr %extension, null
  br i1 %extended, label %inspect, label %execute
inspect:
  %about = load %Extension, ptr %extension
  %type = extractvalue %Extension %about, 1
  %wants.metadata = icmp eq i32 %type, 1
  br i1 %wants.metadata, label %describe, label %execute
describe:                    ; major version 0; its minor versions only append fields
  %api = extractvalue %Frame %fields, 2
  %minor.slot = getelementptr %Api, ptr %api, i32 0, i32 2, i32 3
  %minor = load i32, ptr %minor.slot
  %version = insertvalue %Version { i64 24, ptr null, i32 0, i32 0 }, i32 %minor, 3
  %metadata = extractvalue %Extension %about, 3
  %version.slot = getelementptr %Metadata, ptr %metadata, i32 0, i32 1
  store %Version %version, ptr %version.slot
  %traits.slot = getelementptr %Metadata, ptr %metadata, i32 0, i32 2
  store i32 0, ptr %traits.slot
  ret i1 true
execute:
  ret i1 false
}
"""
"""IR for what every handler needs of XLA's interface."""

_SOURCE = Template("""
; args, rets, rows, team, rows in a share, @work, nanoseconds that a helper then waits
%Work = type { ptr, ptr, i64, i64, i64, ptr, i64 }
; work, padding, rows finished, owners, and for each share, padding and then its rows claimed
%Job = type { %Work, [16 x i64], i64, i64, [0 x [16 x i64]] }

@mailboxes = external global [16 x ptr]

declare i32 @clock_gettime(i32, ptr)
declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare i32 @sched_yield()
declare i32 @sched_getcpu()
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)

; Calls one of the thread pool's functions: 11 schedules a task, and 12 counts the threads.
define internal void @pool(ptr %frame, i64 %number, i64 %size, ptr %first, ptr %second) {
  %request = alloca %Request
  %fields = load %Frame, ptr %frame
  %api = extractvalue %Frame %fields, 2
  %context = extractvalue %Frame %fields, 3
  %r0 = insertvalue %Request zeroinitializer, i64 %size, 0
  %r1 = insertvalue %Request %r0, ptr %context, 2
  %r2 = insertvalue %Request %r1, ptr %first, 3
  %r3 = insertvalue %Request %r2, ptr %second, 4
  store %Request %r3, ptr %request
  %slot = getelementptr %Api, ptr %api, i32 0, i32 4, i64 %number
  %function = load ptr, ptr %slot
  %error = call ptr %function(ptr %request)
  %failed = icmp ne ptr %error, null
  br i1 %failed, label %discard, label %done
discard:                                          ; with no pool, the caller works alone
  %d0 = insertvalue %Request zeroinitializer, i64 24, 0
  %d1 = insertvalue %Request %d0, ptr %error, 2
  store %Request %d1, ptr %request
  %destroy.slot = getelementptr %Api, ptr %api, i32 0, i32 4, i64 2
  %destroy = load ptr, ptr %destroy.slot
  call void %destroy(ptr %request)
  br label %done
done:
  ret void
}

; Computes blocks of one share until none is left to claim, and returns how many rows it did.
; The last block is moved back to end with the batch, so it may write some rows a second time.
define internal i64 @drain(ptr %job, i64 %share) {
entry:
  %fields = load %Work, ptr %job
  %args = extractvalue %Work %fields, 0
  %rets = extractvalue %Work %fields, 1
  %rows = extractvalue %Work %fields, 2
  %length = extractvalue %Work %fields, 4
  %claimed = getelementptr %Job, ptr %job, i32 0, i32 4, i64 %share, i64 15
  %begin = mul i64 %share, %length
  %bound = add i64 %begin, %length
  %end = call i64 @llvm.smin.i64(i64 %bound, i64 %rows)
  %last = sub i64 %rows, $width
  br label %claim
claim:
  %total = phi i64 [0, %entry], [%new.total, %compute]
  %offset = atomicrmw add ptr %claimed, i64 $claim monotonic
  %start = add i64 %begin, %offset
  %limit = add i64 %start, $claim
  %stop = call i64 @llvm.smin.i64(i64 %limit, i64 %end)
  %count = sub i64 %stop, %start
  %new.total = add i64 %total, %count
  %any = icmp sgt i64 %count, 0
  br i1 %any, label %compute, label %done
compute:
  %row = phi i64 [%start, %claim], [%next, %compute]
  %first = call i64 @llvm.smin.i64(i64 %row, i64 %last)
  call void @block(ptr %args, ptr %rets, i64 %first)
  %next = add i64 %row, $width
  %more = icmp slt i64 %next, %stop
  br i1 %more, label %compute, label %claim
done:
  ret i64 %total
}

; Drains this core's own share, and then each of the others.
define internal void @work(ptr %job) {
entry:
  %fields = load %Work, ptr %job
  %team = extractvalue %Work %fields, 3
  %core = $core
  %home = zext i32 %core to i64
  br label %visit
visit:
  %turn = phi i64 [0, %entry], [%next.turn, %visit]
  %total = phi i64 [0, %entry], [%new.total, %visit]
  %place = add i64 %home, %turn
  %share = urem i64 %place, %team
  %count = call i64 @drain(ptr %job, i64 %share)
  %new.total = add i64 %total, %count
  %next.turn = add i64 %turn, 1
  %more = icmp slt i64 %next.turn, %team
  br i1 %more, label %visit, label %report
report:
  %finished = getelementptr %Job, ptr %job, i32 0, i32 2
  atomicrmw add ptr %finished, i64 %new.total release
  ret void
}

define internal void @release(ptr %job) {
  %owners = getelementptr %Job, ptr %job, i32 0, i32 3
  %before = atomicrmw sub ptr %owners, i64 1 acq_rel
  %is.last = icmp eq i64 %before, 1
  br i1 %is.last, label %free, label %done
free:
  call void @free(ptr %job)
  br label %done
done:
  ret void
}

define internal i64 @nanoseconds() {
  %time = alloca { i64, i64 }
  call i32 @clock_gettime(i32 $clock, ptr %time)
  %fields = load { i64, i64 }, ptr %time
  %seconds = extractvalue { i64, i64 } %fields, 0
  %rest = extractvalue { i64, i64 } %fields, 1
  %whole = mul i64 %seconds, 1000000000
  %sum = add i64 %whole, %rest
  ret i64 %sum
}

; Waits at the first free mailbox of a team, and returns the job that was left there, or null.
define internal ptr @await(i64 %team, i64 %patience) {
entry:
  %others = sub i64 %team, 1
  %count = call i64 @llvm.smin.i64(i64 %others, i64 $mailboxes)
  %start = call i64 @nanoseconds()
  br label %seek
seek:
  %number = phi i64 [0, %entry], [%next, %taken]
  %box = getelementptr [16 x ptr], ptr @mailboxes, i64 %number
  %entering = cmpxchg ptr %box, ptr null, ptr %box monotonic monotonic
  %entered = extractvalue { ptr, i1 } %entering, 1
  br i1 %entered, label %wait, label %taken
taken:
  %next = add i64 %number, 1
  %more = icmp slt i64 %next, %count
  br i1 %more, label %seek, label %none
none:
  ret ptr null
wait:
  call i32 @sched_yield()
  %now = call i64 @nanoseconds()
  %waited = sub i64 %now, %start
  %patient = icmp ult i64 %waited, %patience
  %seen = load atomic ptr, ptr %box monotonic, align 8
  %empty = icmp eq ptr %seen, %box
  %stay = and i1 %patient, %empty
  br i1 %stay, label %wait, label %leave
leave:
  %left = atomicrmw xchg ptr %box, ptr null acquire
  %nothing = icmp eq ptr %left, %box
  %job = select i1 %nothing, ptr null, ptr %left
  ret ptr %job
}

; Leaves the job for a member of its team, and returns whether one was waiting at that mailbox.
define internal i1 @post(ptr %job, i64 %member) {
  %place = sub i64 %member, 1
  %number = urem i64 %place, $mailboxes
  %box = getelementptr [16 x ptr], ptr @mailboxes, i64 %number
  %posting = cmpxchg ptr %box, ptr %box, ptr %job release monotonic
  %posted = extractvalue { ptr, i1 } %posting, 1
  ret i1 %posted
}

define internal void @help(ptr %first) {
entry:
  br label %serve
serve:
  %job = phi ptr [%first, %entry], [%next, %serve]
  %fields = load %Work, ptr %job
  %team = extractvalue %Work %fields, 3
  %work = extractvalue %Work %fields, 5
  call void %work(ptr %job)
  call void @release(ptr %job)
  %patience = extractvalue %Work %fields, 6
  %next = call ptr @await(i64 %team, i64 %patience)
  %none = icmp eq ptr %next, null
  br i1 %none, label %done, label %serve
done:
  ret void
}

define ptr @handler(ptr %frame) {
entry:
  %threads.slot = alloca i64
  %fields = load %Frame, ptr %frame
  %described = call i1 @describe(ptr %frame)
  br i1 %described, label %return, label %execute
execute:
  %args = extractvalue %Frame %fields, 5, 4
  %rets = extractvalue %Frame %fields, 6, 4
  %result = load ptr, ptr %rets
  %dims.slot = getelementptr %Buffer, ptr %result, i32 0, i32 5
  %dims = load ptr, ptr %dims.slot
  %rows = load i64, ptr %dims
  store i64 1, ptr %threads.slot
  call void @pool(ptr %frame, i64 12, i64 32, ptr %threads.slot, ptr null)
  %threads = load i64, ptr %threads.slot
  %useful = udiv i64 %rows, $least
  %wanted = call i64 @llvm.smin.i64(i64 %threads, i64 %useful)
  %team = call i64 @llvm.smax.i64(i64 %wanted, i64 1)
  %last.row = sub i64 %rows, 1
  %even = udiv i64 %last.row, %team
  %last.of.share = or i64 %even, $last_lane
  %length = add i64 %last.of.share, 1
  %lines = add i64 %team, 2
  %job = call ptr @calloc(i64 %lines, i64 128)
  %w0 = insertvalue %Work poison, ptr %args, 0
  %w1 = insertvalue %Work %w0, ptr %rets, 1
  %w2 = insertvalue %Work %w1, i64 %rows, 2
  %w3 = insertvalue %Work %w2, i64 %team, 3
  %w4 = insertvalue %Work %w3, i64 %length, 4
  %w5 = insertvalue %Work %w4, ptr @work, 5
  %w6 = insertvalue %Work %w5, i64 $patience, 6
  store %Work %w6, ptr %job
  %finished = getelementptr %Job, ptr %job, i32 0, i32 2
  %owners = getelementptr %Job, ptr %job, i32 0, i32 3
  store i64 1, ptr %owners
  br label %recruit
recruit:
  %members = phi i64 [1, %execute], [%more.members, %recruited]
  %short = icmp slt i64 %members, %team
  br i1 %short, label %offer, label %join
offer:
  atomicrmw add ptr %owners, i64 1 monotonic
  %posted = call i1 @post(ptr %job, i64 %members)
  br i1 %posted, label %recruited, label %schedule
schedule:
  call void @pool(ptr %frame, i64 11, i64 40, ptr @help, ptr %job)
  br label %recruited
recruited:
  %more.members = add i64 %members, 1
  br label %recruit
join:
  call void @work(ptr %job)
  br label %check
check:
  %count = load atomic i64, ptr %finished acquire, align 8
  %complete = icmp eq i64 %count, %rows
  br i1 %complete, label %done, label %wait
wait:
  call i32 @sched_yield()
  br label %check
done:
  call void @release(ptr %job)
  br label %return
return:
  ret ptr null
}
""")


def data(w: Writer, buffers: str, place: int) -> str:
    """As the IR's `@data`, but without a call, around which every vector would be spilled."""
    return _pointer(w, buffers, place, field=3)


def length(w: Writer, buffers: str, place: int) -> str:
    """That of a buffer's first axis, as an i64."""
    return w.let(f"load i64, ptr {_pointer(w, buffers, place, field=5)}")


def _pointer(w: Writer, buffers: str, place: int, field: int) -> str:
    buffer = w.let(f"load ptr, ptr {w.let(f'getelementptr ptr, ptr {buffers}, i64 {place}')}")
    address = w.let(f"getelementptr %Buffer, ptr {buffer}, i32 0, i32 {field}")
    return w.let(f"load ptr, ptr {address}")


def around(w: Writer, scratch: int, width: int, operations: int, patience: int = 0) -> str:
    """A module whose `block` is what `w` wrote, with so many bytes at `%scratch`.

    A block has `width` rows and so many `operations`. Its helpers then wait for `patience`
    nanoseconds, in which XLA's own parallel operations lack their threads.
    """
    if scratch:  # it may be too much for a thread's stack
        w.declarations["declare ptr @aligned_alloc(i64, i64)"] = None
        w.lines.insert(
            1, f"  %scratch = call ptr @aligned_alloc(i64 {memory.ALIGNMENT}, i64 {scratch})"
        )
        w.do("call void @free(ptr %scratch)")
    block = w.function("internal void @block(ptr %args, ptr %rets, i64 %row) noinline")
    return _source(width, operations, patience) + block


def _source(width: int, operations: int, patience: int) -> str:
    blocks = _OPERATIONS_PER_CLAIM // (operations + 100)
    claim = width * max(blocks, 1)
    least = claim * _CLAIMS_PER_THREAD if blocks else claim
    core = "call i32 @sched_getcpu()" if sys.platform == "linux" else "add i32 0, 0"
    sizes = {"width": width, "last_lane": width - 1, "claim": claim, "least": least}
    waiting = {"clock": time.CLOCK_MONOTONIC, "patience": patience, "mailboxes": _MAILBOXES}
    return PRELUDE + _SOURCE.substitute(sizes | waiting, core=core)
