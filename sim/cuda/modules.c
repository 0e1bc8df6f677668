// Modules. Data loads with the module. Code does too under eager loading; under lazy loading, the
// default, each function's code waits until it is needed.
#include "programs.h"

#include <string.h>

CUresult function_load(struct routine *function, enum kind kind) {
    if (function->loaded)
        return CUDA_SUCCESS;
    TRY(take(function->program->object.context->device, kind, function->code));
    function->loaded = true;
    function->kind = kind;
    return CUDA_SUCCESS;
}

void module_unload(void *object) {
    struct program *module = object;
    CUdevice device = module->object.context->device;
    for (size_t i = 0; i < module->routines.count; i++)
        if (module->routines.items[i]->loaded)
            give_back(device, module->routines.items[i]->kind, module->routines.items[i]->code);
    if (module->data) {
        give_back(device, module->kind, module->data_size);
        allocation_at(module->data)->object.destroy(allocation_at(module->data));
    }
    program_delete(module);
}

static CUresult load_data(struct program *module, CUcontext context) {
    TRY(take(context->device, module->kind, module->data_size));
    CUresult result =
        import_range(FROM_MODULE, module->data_size, context->device, context, &module->data);
    if (result)
        give_back(context->device, module->kind, module->data_size);
    return result;
}

// A module that does not fit is deleted.
CUresult module_load(struct program *module, CUcontext context, enum kind kind) {
    module->object.context = context;
    module->object.destroy = module_unload;
    module->kind = kind;
    CUresult result = module->data_size ? load_data(module, context) : CUDA_SUCCESS;
    for (size_t i = 0; process.eager && !result && i < module->routines.count; i++)
        result = function_load(module->routines.items[i], kind);
    if (result)
        module_unload(module);
    return result;
}

static CUresult load(CUmodule *loaded, const char *source,
                     CUresult (*read)(struct program **, enum type, const char *)) {
    struct program *module;
    VALID(loaded);
    TRY(read(&module, MODULE, source));
    TRY(module_load(module, current->base, KIND_MODULE));
    *loaded = (CUmodule)module;
    return CUDA_SUCCESS;
}

CUresult cuModuleLoad(CUmodule *module, const char *path) {
    ENTER(IN_CONTEXT);
    return load(module, path, program_read_file);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    ENTER(IN_CONTEXT);
    return load(module, image, program_read);
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count,
                            CUjit_option *options, void **values) {
    ENTER(IN_CONTEXT);
    VALID(!count || (options && values));
    return load(module, image, program_read);
}

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image) {
    ENTER(IN_CONTEXT);
    return load(module, image, program_read);
}

CUresult cuModuleUnload(CUmodule module) {
    ENTER(ANYTIME);
    VALID_HANDLE(MODULE, module);
    REQUIRE(!((struct program *)module)->library, CUDA_ERROR_NOT_PERMITTED);
    module_unload(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetLoadingMode(CUmoduleLoadingMode *mode) {
    ENTER(ANYTIME);
    VALID(mode);
    *mode = process.eager ? CU_MODULE_EAGER_LOADING : CU_MODULE_LAZY_LOADING;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *found, CUmodule module, const char *name) {
    ENTER(ANYTIME);
    VALID(found && name);
    VALID_HANDLE(MODULE, module);
    struct routine *function = program_routine((struct program *)module, name);
    REQUIRE(function, CUDA_ERROR_NOT_FOUND);
    TRY(function_load(function, KIND_MODULE));
    *found = (CUfunction)function;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunctionCount(unsigned *count, CUmodule module) {
    ENTER(ANYTIME);
    VALID(count);
    VALID_HANDLE(MODULE, module);
    *count = ((struct program *)module)->routines.count;
    return CUDA_SUCCESS;
}

// These functions are not loaded yet.
CUresult cuModuleEnumerateFunctions(CUfunction *functions, unsigned room, CUmodule handle) {
    ENTER(ANYTIME);
    VALID(functions);
    VALID_HANDLE(MODULE, handle);
    struct program *module = (struct program *)handle;
    for (size_t i = 0; i < room && i < module->routines.count; i++)
        functions[i] = (CUfunction)module->routines.items[i];
    return CUDA_SUCCESS;
}

// All of a module's data is one variable, called "data".
CUresult module_global(struct program *module, const char *name, CUdeviceptr *address,
                       size_t *size) {
    VALID(name);
    REQUIRE(module->data && strcmp(name, "data") == 0, CUDA_ERROR_NOT_FOUND);
    if (address)
        *address = module->data;
    if (size)
        *size = module->data_size;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetGlobal_v2(CUdeviceptr *address, size_t *size, CUmodule module,
                              const char *name) {
    ENTER(ANYTIME);
    VALID_HANDLE(MODULE, module);
    return module_global((struct program *)module, name, address, size);
}

CUresult cuFuncLoad(CUfunction function) {
    ENTER(ANYTIME);
    VALID_HANDLE(FUNCTION, function);
    return function_load((struct routine *)function, KIND_MODULE);
}

CUresult cuFuncIsLoaded(CUfunctionLoadingState *state, CUfunction function) {
    ENTER(ANYTIME);
    VALID(state);
    VALID_HANDLE(FUNCTION, function);
    *state = ((struct routine *)function)->loaded ? CU_FUNCTION_LOADING_STATE_LOADED
                                                  : CU_FUNCTION_LOADING_STATE_UNLOADED;
    return CUDA_SUCCESS;
}

CUresult routine_attribute(const struct routine *routine, CUfunction_attribute attribute,
                           int *value) {
    const int values[CU_FUNC_ATTRIBUTE_MAX] = {
        [CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = THREADS_PER_MULTIPROCESSOR,
        [CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES] = routine->stack,
        [CU_FUNC_ATTRIBUTE_PTX_VERSION] = COMPUTE_MAJOR * 10 + COMPUTE_MINOR,
        [CU_FUNC_ATTRIBUTE_BINARY_VERSION] = COMPUTE_MAJOR * 10 + COMPUTE_MINOR,
    };
    VALID(value && attribute < COUNT(values));
    *value = values[attribute];
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    ENTER(ANYTIME);
    VALID_HANDLE(FUNCTION, function);
    TRY(function_load((struct routine *)function, KIND_MODULE));
    return routine_attribute((struct routine *)function, attribute, value);
}

// Nothing runs, so the value is not kept.
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    (void)value;
    ENTER(ANYTIME);
    VALID_HANDLE(FUNCTION, function);
    VALID(attribute < CU_FUNC_ATTRIBUTE_MAX);
    return function_load((struct routine *)function, KIND_MODULE);
}
