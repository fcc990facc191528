"""The ways in for a host: a gateway on stdio or HTTP, the hook command, and the core behind them."""
