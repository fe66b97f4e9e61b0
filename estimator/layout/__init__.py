"""How a job is spread over GPUs: candidates, their memory, their step time, and the best that fits."""
