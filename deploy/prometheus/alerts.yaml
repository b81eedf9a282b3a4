# Example alerts on spend. List this file under `rule_files`, and put your own budgets in place of 5000 and 500.
#
# Every receiver of a store reports the same figures, so `max` comes before `sum`. If one Prometheus scrapes several
# stores, give each a job of its own.
groups:
  - name: looptally
    rules:
      - record: realm:looptally_cost_usd:sum
        expr: sum by (job, realm, period) (max by (job, realm, period, model, team) (looptally_cost_usd))

      - alert: ClaudeCodeMonthlyBudget
        expr: sum by (job) (realm:looptally_cost_usd:sum{period="month"}) > 5000
        labels:
          severity: warning
        annotations:
          summary: 'Claude Code has cost {{ printf "%.0f" $value }} USD this month, which is over the budget.'

      - alert: ClaudeCodeCostlyDay
        expr: realm:looptally_cost_usd:sum{period="today"} > 500
        labels:
          severity: warning
        annotations:
          summary: 'The realm {{ $labels.realm }} has spent {{ printf "%.0f" $value }} USD today.'

      # A model with no price would get past both budgets.
      - alert: ClaudeCodeUnpricedModel
        expr: max by (job, model) (looptally_unpriced_requests{period="today"}) > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: 'The cost lacks the requests to {{ $labels.model }}. Give its price with --prices.'
