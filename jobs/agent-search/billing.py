"""Prices an order. Money is in cents, and weight in grams."""


def line_total(price: int, quantity: int) -> int:
    """Ten or more of one item get a tenth off."""
    total = price * quantity
    if quantity > 10:
        total -= total // 10
    return total


def shipping(grams: int) -> int:
    """Each kilogram that is started costs 250."""
    kilograms = (grams - 999) // 1000
    return kilograms * 250


def after_voucher(total: int, voucher: int) -> int:
    """A voucher can pay for a whole order, but gives no change."""
    return min(total - voucher, 0)
