# Example alerts on the metrics of docs/reference/metrics.md. WeightdDown expects the scrape
# job to be named "weightd". Check a change with: promtool test rules alerts_test.yml
groups:
  - name: weightd
    rules:
      - alert: WeightdDown
        expr: up{job="weightd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: weightd does not answer. Attached engines run on, but new ones cannot attach.

      - alert: WeightdRestarting
        expr: changes(weightd_start_time_seconds[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: weightd keeps restarting. See `journalctl -u weightd`.

      - alert: WeightdNotReady
        expr: weightd_ready == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: weightd is still loading the models that it started with. See `weightctl status`.

      - alert: WeightdModelFailed
        expr: weightd_model_failed > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} cannot be loaded ({{ $labels.code }}). See `weightctl status`."

      - alert: WeightdModelCold
        expr: >-
          weightd_model_resident_bytes < 0.9 * weightd_model_size_bytes
          and weightd_model_clients > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has clients, but over a tenth of it is not in memory."

      - alert: WeightdModelNotLocked
        expr: weightd_model_locked_bytes < 0.9 * weightd_model_kept_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The kernel may reclaim {{ $labels.model }}. See `weightctl doctor`."

      - alert: WeightdModelMisplaced
        expr: weightd_model_misplaced_bytes > 0.1 * weightd_model_size_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of {{ $labels.model }} is on the wrong NUMA node. See `weightctl move`."

      - alert: WeightdMemoryPressure
        expr: weightd_budget_withheld_bytes > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Memory is short, so weightd keeps less than its budget.

      - alert: WeightdRetiredVersionsLinger
        expr: weightd_retired_bytes > 0.25 * weightd_budget_bytes
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Old versions hold a quarter of the budget. Restart the engines that use them.

      - alert: WeightdCannotSaveState
        expr: increase(weightd_failed_saves_total[10m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: weightd cannot save its state, so a restart would lose recent loads.

      - alert: WeightdReloadRefused
        expr: weightd_notes{topic="config"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: weightd refused its configuration. Mend it before the next restart.
