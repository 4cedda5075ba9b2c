
measure() {
    [ -n "$SLURM_JOB_GPUS" ] && [ ! -e {{ (dir ~ "/disabled") | sh }} ] || return
    # Slurm gives its hooks no PATH, and waits for any child that keeps their output open.
    export PATH={{ path | sh }}
    log={{ log | sh }}
    true 2>/dev/null >>"$log" || log=/dev/null
    {{ timeout | sh }} --signal=KILL 4.5 {{ python | sh }} -I -S {{ client | sh }} \
        {{ kind }} {{ config | sh }} </dev/null >>"$log" 2>&1 && return
    why="{{ kind }} of job $SLURM_JOB_ID: jobgpu's Python failed or hung (status $?)"
    echo "$why" >>"$log"
    {{ timeout | sh }} --signal=KILL 0.3 logger --tag jobgpu "$why"
}

{% if site_hook and kind == "prolog" %}
# The site's own prolog comes first, since it may set up the GPUs. Its exit status is Slurm's.
{{ site_hook | sh }} "$@" || exit
(measure) >/dev/null 2>&1
exit 0
{% elif site_hook %}
# The site's own epilog comes last, since it may reset the GPUs. Its exit status is Slurm's.
(measure) >/dev/null 2>&1
exec {{ site_hook | sh }} "$@"
{% else %}
measure >/dev/null 2>&1
exit 0
{% endif %}
