// Contexts: what one costs, what ends with it, and each thread's stack of them.
#include "pools.h"

enum { STACK_DEPTH = 64 };

__thread CUcontext current;
static __thread CUcontext beneath[STACK_DEPTH];
static __thread unsigned depth;

// The record is kept for ever, since other threads may still have it on their stacks.
CUcontext context_new(CUdevice device) {
    CUcontext context = object_new(sizeof *context, CONTEXT, NULL, NULL);
    context->base = context;
    context->device = device;
    return context;
}

CUresult context_start(CUcontext context) {
    uint64_t size = process.machine.books->context_size;
    // The one context that an exclusive GPU allows is the MPS server's.
    REQUIRE(process.mps_client || !process.machine.books->exclusive, CUDA_ERROR_DEVICE_UNAVAILABLE);
    TRY(take(context->device, KIND_CONTEXT, size));
    context->held[KIND_CONTEXT] = size;
    context->alive = true;
    account_on(context->device)->contexts++;
    limits_reset(context);
    CUresult result = libraries_enter(context);
    if (result)
        context_end(context);
    return result;
}

// Memory from pools, graphs and cuMemCreate belongs to no context, and stays.
void context_end(CUcontext context) {
    if (!context->alive)
        return;
    pools_finish_frees(end_of_context(context));
    objects_end_with(context);
    for (enum kind kind = 0; kind < COUNT(context->held); kind++) {
        give_back(context->device, kind, context->held[kind]);
        context->held[kind] = 0;
    }
    context->alive = false;
    account_on(context->device)->contexts--;
}

CUresult context_or_current(CUcontext *context) {
    if (!*context)
        *context = current;
    REQUIRE(is_object(CONTEXT, *context), CUDA_ERROR_INVALID_CONTEXT);
    REQUIRE(context_alive(*context), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    return CUDA_SUCCESS;
}

static void push(CUcontext context) {
    if (current)
        beneath[depth++] = current;
    current = context;
}

static void pop(void) {
    current = depth ? beneath[--depth] : NULL;
}

CUresult cuCtxCreate_v4(CUcontext *created, CUctxCreateParams *parameters, unsigned flags,
                        CUdevice device) {
    (void)parameters;
    ENTER(ANYTIME);
    VALID(created && !(flags & ~CU_CTX_FLAGS_MASK) && depth < STACK_DEPTH);
    VALID_DEVICE(device);
    CUcontext context = context_new(device);
    CUresult result = context_start(context);
    if (result) {
        object_delete(context);
        return result;
    }
    context->flags = flags;
    context->users = 1;
    push(*created = context);
    return CUDA_SUCCESS;
}

static CUresult destroy(CUcontext context) {
    context_end(context);
    if (current == context)
        pop();
    return CUDA_SUCCESS;
}

// Only a created context counts its users here: primary and green ones have calls of their own.
static bool is_created(CUcontext context) {
    return is_object(CONTEXT, context) && context->alive && context->users;
}

CUresult cuCtxDestroy_v2(CUcontext context) {
    ENTER(ANYTIME);
    VALID(context);
    REQUIRE(is_created(context), CUDA_ERROR_INVALID_CONTEXT);
    return destroy(context);
}

CUresult cuCtxAttach(CUcontext *context, unsigned flags) {
    ENTER(IN_CONTEXT);
    VALID(context && flags == 0);
    current->users += is_created(current);
    *context = current;
    return CUDA_SUCCESS;
}

CUresult cuCtxDetach(CUcontext context) {
    ENTER(IN_CONTEXT);
    REQUIRE(context == current, CUDA_ERROR_INVALID_CONTEXT);
    return is_created(context) && --context->users == 0 ? destroy(context) : CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    ENTER(ANYTIME);
    VALID(context && depth < STACK_DEPTH);
    REQUIRE(is_object(CONTEXT, context), CUDA_ERROR_INVALID_CONTEXT);
    push(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    ENTER(ANYTIME);
    REQUIRE(current, CUDA_ERROR_INVALID_CONTEXT);
    if (context)
        *context = current;
    pop();
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    ENTER(ANYTIME);
    REQUIRE(!context || is_object(CONTEXT, context), CUDA_ERROR_INVALID_CONTEXT);
    if (context)
        current = context;
    else
        pop();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    ENTER(ANYTIME);
    VALID(context);
    *context = current;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext context) {
    ENTER(ANYTIME);
    VALID(device);
    TRY(context_or_current(&context));
    *device = context->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
    ENTER(ANYTIME);
    VALID(id);
    TRY(context_or_current(&context));
    *id = context->object.id;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetApiVersion(CUcontext context, unsigned *version) {
    ENTER(ANYTIME);
    VALID(version);
    TRY(context_or_current(&context));
    *version = 3020;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetFlags(unsigned *flags) {
    ENTER(IN_CONTEXT);
    VALID(flags);
    *flags = current->flags;
    return CUDA_SUCCESS;
}
