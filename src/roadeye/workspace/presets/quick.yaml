# The defaults: minutes on two cores.
