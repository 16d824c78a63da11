image: shop.invalid/web:1
