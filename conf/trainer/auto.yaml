# One GPU if there is one, or else the CPU.
accelerator: auto
devices: 1  # for each node
nodes: 1
micro_batch: null  # the most examples in the network at once; gradients are accumulated over the rest
workers: null  # loader processes or threads for each device; null: none on a CPU, up to 8 on a GPU
compile: false
find_unused_parameters: false  # true for several devices, if some parameters of your network don't affect its output
validations: ${scale.validations}  # each also saves checkpoints
