"""vLLM on a CPU, each engine in a process of its own. The processes are forked from one that has done the imports."""

import concurrent.futures
import multiprocessing
import os
import time

forks = multiprocessing.get_context("forkserver")
forks.set_forkserver_preload(["vllm.entrypoints.llm", "vllm.v1.engine.core"])
llm = None


class Engine:
    """It starts in the background. `engine(function, ...)` calls `function(llm, ...)` in its process."""

    def __init__(self, model, environment=(), **options):
        self._process = concurrent.futures.ProcessPoolExecutor(1, forks)
        self._started = self._process.submit(_start, str(model), dict(environment), options)

    def __call__(self, function, *arguments, **keywords):
        self._started.result()
        return self._process.submit(_call, function, arguments, keywords).result()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self(_stop)
        finally:
            self._process.shutdown()


def _start(model, environment, options):
    global llm
    os.environ.update(environment, VLLM_ENABLE_V1_MULTIPROCESSING="0")
    import vllm

    llm = vllm.LLM(model, enforce_eager=True, skip_tokenizer_init=True, **options)


def _call(function, arguments, keywords):
    return function(llm, *arguments, **keywords)


def _stop(llm):
    llm.llm_engine.engine_core.shutdown()


def generate(llm, prompt, count):
    """The tokens, how many of the prompt's were reused, and the seconds that it took. Then it finishes its stores."""
    from vllm import SamplingParams

    sampling = SamplingParams(temperature=0, max_tokens=count, ignore_eos=True)
    start = time.perf_counter()
    (answer,) = llm.generate({"prompt_token_ids": prompt}, sampling, use_tqdm=False)
    seconds = time.perf_counter() - start
    while llm.llm_engine.engine_core.engine_core.scheduler.has_requests():
        llm.llm_engine.step()
        time.sleep(0.001)
    return answer.outputs[0].token_ids, answer.num_cached_tokens, seconds


def forget(llm):
    """Empties the engine's own caches, so that whatever it reuses next comes from a secondary tier."""
    assert llm.reset_prefix_cache(reset_connector=True)
