# The one definition of each update rule, for the dense loop, the lazy loop and the lone step.

from libc.math cimport sqrt

from skevalopt._kernels.lanes cimport root, unaliased


cdef enum:
    SGD, MOMENTUM, NESTEROV, ADAGRAD, ADADELTA, RMSPROP, ADAM, AMSGRAD


cdef struct Rule:
    int kind
    double momentum  # decay of the average gradient
    double rho  # decay of the average squared gradient
    double eps
    double weight_decay
    double max_pull  # see `shrink`
    double momentum_power  # the product of `momentum` over all steps so far
    double rho_power


cdef struct Gains:  # the same for every coordinate of a step
    double first
    double second


# Tags: a function that takes a `rule_tag*` is compiled once for each rule.
cdef struct Sgd:
    char tag
cdef struct Momentum:
    char tag
cdef struct Nesterov:
    char tag
cdef struct Adagrad:
    char tag
cdef struct Adadelta:
    char tag
cdef struct Rmsprop:
    char tag
cdef struct Adam:
    char tag
cdef struct Amsgrad:
    char tag

ctypedef fused rule_tag:
    Sgd
    Momentum
    Nesterov
    Adagrad
    Adadelta
    Rmsprop
    Adam
    Amsgrad


cdef inline Py_ssize_t count_slots(int kind) noexcept nogil:
    """Return how many numbers a rule keeps for each parameter."""
    if kind == SGD:
        return 0
    if kind == AMSGRAD:
        return 3
    return 2 if kind == ADADELTA or kind == ADAM else 1


cdef inline bint adapts(int kind) noexcept nogil:
    """Say whether each parameter has a step size of its own."""
    return kind >= ADAGRAD


cdef inline Gains begin_step(Rule* rule) noexcept nogil:
    cdef Gains gains
    gains.first = gains.second = 1
    if rule.kind == ADAM or rule.kind == AMSGRAD:
        rule.momentum_power *= rule.momentum
        rule.rho_power *= rule.rho
        gains.first = 1 / (1 - rule.momentum_power)
        gains.second = 1 / sqrt(1 - rule.rho_power)
    elif rule.kind == MOMENTUM or rule.kind == NESTEROV:
        gains.first = 1 / (1 - rule.momentum)
    return gains


cdef inline double root_of(double square, bint in_lanes) noexcept nogil:
    return root(square) if in_lanes else sqrt(square)


cdef inline double rule_step(
    rule_tag* tag, const Rule* rule, Gains gains, double g, double* a, double* b, double* c,
    double* response, bint in_lanes,
) noexcept nogil:
    """Update the slots a, b and c of one coordinate and return its step.

    `response` is set to the step that a lasting gradient of 1 would cause. A penalty applied
    outside the rule is multiplied by it, which keeps the optimum where it is.
    """
    cdef double average, square, step
    if rule_tag is Sgd:
        response[0] = 1
        return g
    elif rule_tag is Momentum or rule_tag is Nesterov:
        average = rule.momentum * a[0] + g
        a[0] = average
        response[0] = gains.first
        if rule_tag is Nesterov:
            return g + rule.momentum * average
        else:
            return average
    elif rule_tag is Adagrad or rule_tag is Rmsprop:
        if rule_tag is Adagrad:
            square = a[0] + g * g
        else:
            square = rule.rho * a[0] + (1 - rule.rho) * g * g
        a[0] = square
        response[0] = 1 / (root_of(square, in_lanes) + rule.eps)
        return g * response[0]
    elif rule_tag is Adadelta:
        square = rule.rho * a[0] + (1 - rule.rho) * g * g
        a[0] = square
        response[0] = root_of((b[0] + rule.eps) / (square + rule.eps), in_lanes)
        step = g * response[0]
        b[0] = rule.rho * b[0] + (1 - rule.rho) * step * step
        return step
    else:
        average = rule.momentum * a[0] + (1 - rule.momentum) * g
        square = rule.rho * b[0] + (1 - rule.rho) * g * g
        a[0] = average
        b[0] = square
        if rule_tag is Amsgrad:
            square = max(square, c[0])
            c[0] = square
        response[0] = 1 / (root_of(square, in_lanes) * gains.second + rule.eps)
        return gains.first * average * response[0]


cdef inline double shrink(
    const Rule* rule, double value, double pull, double duration, double* withheld,
    double* threshold,
) noexcept nogil:
    """Apply the L1 penalty to a parameter that has just moved to `value`.

    The threshold accumulates, and applies to the path that the parameter would have taken
    without it. The noise of single rows then cancels, where it would defeat a threshold per step.
    A rule that divides by the gradient's size has a `pull` of at most 1 at the optimum, but of
    1 / eps while it has seen no gradient: hence its cap.
    """
    cdef double limit = threshold[0] + duration * min(pull, rule.max_pull)
    cdef double free = value + withheld[0]
    cdef double kept = min(max(free, -limit), limit)
    threshold[0] = limit
    withheld[0] = kept
    return free - kept


cdef struct Block:  # consecutive parameters that take one step together
    Py_ssize_t size
    double rate
    double* params
    double* slots  # the rule's slots, then the two of `shrink`
    Py_ssize_t slot_stride
    double* gradient
    double factor  # multiplies `gradient`
    double* ridge  # L2 strength of each parameter, or NULL
    double* lasso  # L1 strength of each parameter, or NULL; needs `ridge`


cdef struct Free:
    char tag
cdef struct Ridge:
    char tag
cdef struct Lasso:
    char tag

ctypedef fused penalty_tag:
    Free
    Ridge
    Lasso


cdef inline void step_arrays(
    rule_tag* tag, penalty_tag* penalty, Rule rule, Gains gains, Block block,
    unaliased params, unaliased gradient, unaliased ridge, unaliased lasso,
    unaliased first, unaliased second, unaliased third, unaliased withheld, unaliased threshold,
) noexcept nogil:
    # Every array is read and written here, not in the helpers: only here does the compiler know
    # that they do not overlap, which it needs to vectorise.
    cdef Py_ssize_t j
    cdef double g, value, response, kept, limit, a = 0, b = 0, c = 0
    for j in range(block.size):
        value, g = params[j], block.factor * gradient[j]
        if penalty_tag is not Free:
            g += ridge[j] * value
        if rule_tag is not Sgd:
            a = first[j]
        if rule_tag is Adadelta or rule_tag is Adam or rule_tag is Amsgrad:
            b = second[j]
        if rule_tag is Amsgrad:
            c = third[j]
        value -= block.rate * rule_step(tag, &rule, gains, g, &a, &b, &c, &response, True)
        if rule_tag is not Sgd:
            first[j] = a
        if rule_tag is Adadelta or rule_tag is Adam or rule_tag is Amsgrad:
            second[j] = b
        if rule_tag is Amsgrad:
            third[j] = c
        if penalty_tag is Lasso:
            kept, limit = withheld[j], threshold[j]
            value = shrink(&rule, value, lasso[j] * response, block.rate, &kept, &limit)
            withheld[j], threshold[j] = kept, limit
        params[j] = value


cdef inline void step_penalised(
    rule_tag* tag, penalty_tag* penalty, const Rule* rule, Gains gains, const Block* block
) noexcept nogil:
    cdef Py_ssize_t n_slots = count_slots(rule.kind), stride = block.slot_stride
    cdef double* slots = block.slots
    step_arrays(
        tag, penalty, rule[0], gains, block[0],
        block.params, block.gradient, block.ridge, block.lasso,
        slots,
        slots + stride if n_slots > 1 else NULL,
        slots + 2 * stride if n_slots > 2 else NULL,
        slots + n_slots * stride if block.lasso else NULL,
        slots + (n_slots + 1) * stride if block.lasso else NULL,
    )


cdef inline void step_tagged(
    rule_tag* tag, const Rule* rule, Gains gains, const Block* block
) noexcept nogil:
    if block.ridge == NULL:
        step_penalised(tag, <Free*>NULL, rule, gains, block)
    elif block.lasso == NULL:
        step_penalised(tag, <Ridge*>NULL, rule, gains, block)
    else:
        step_penalised(tag, <Lasso*>NULL, rule, gains, block)


cdef inline void step_block(const Rule* rule, Gains gains, const Block* block) noexcept nogil:
    if rule.kind == SGD:
        step_tagged(<Sgd*>NULL, rule, gains, block)
    elif rule.kind == MOMENTUM:
        step_tagged(<Momentum*>NULL, rule, gains, block)
    elif rule.kind == NESTEROV:
        step_tagged(<Nesterov*>NULL, rule, gains, block)
    elif rule.kind == ADAGRAD:
        step_tagged(<Adagrad*>NULL, rule, gains, block)
    elif rule.kind == ADADELTA:
        step_tagged(<Adadelta*>NULL, rule, gains, block)
    elif rule.kind == RMSPROP:
        step_tagged(<Rmsprop*>NULL, rule, gains, block)
    elif rule.kind == ADAM:
        step_tagged(<Adam*>NULL, rule, gains, block)
    else:
        step_tagged(<Amsgrad*>NULL, rule, gains, block)


cdef inline void decay_weights(
    const Rule* rule, double rate, double* params, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t j
    cdef double kept = 1 - rate * rule.weight_decay
    if rule.weight_decay:
        for j in range(size):
            params[j] *= kept
