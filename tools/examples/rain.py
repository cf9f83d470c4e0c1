"""An ordinary pygame game, which knows nothing of pixelpg. Catch the drops, and miss only three.

python tools/examples/rain.py
pixelpg train tools/examples/rain.py --keys left,right --score bucket.score --over "lives <= 0"
"""

import random

import pygame

WIDTH, HEIGHT = 480, 360
NEW_DROP = pygame.USEREVENT


class Bucket:
    def __init__(self):
        self.rect = pygame.Rect(WIDTH // 2 - 40, HEIGHT - 34, 80, 26)
        self.score = 0

    def move(self, seconds):
        keys = pygame.key.get_pressed()
        self.rect.x += round((keys[pygame.K_RIGHT] - keys[pygame.K_LEFT]) * 480 * seconds)
        self.rect.clamp_ip((0, 0, WIDTH, HEIGHT))


def wait_for_space(screen, font):
    screen.fill("midnightblue")
    title = font.render("Press space to start", True, "white")
    screen.blit(title, title.get_rect(center=screen.get_rect().center))
    pygame.display.flip()
    while (event := pygame.event.wait()).type != pygame.QUIT:
        if event.type == pygame.KEYDOWN and event.key == pygame.K_SPACE:
            return
    raise SystemExit


def main():
    pygame.init()
    screen, font = pygame.display.set_mode((WIDTH, HEIGHT)), pygame.font.Font(None, 28)
    wait_for_space(screen, font)
    bucket, drops, lives, clock = Bucket(), [], 3, pygame.time.Clock()
    pygame.time.set_timer(NEW_DROP, 800)
    while lives > 0:
        seconds = clock.tick(60) / 1000
        for event in pygame.event.get():
            if event.type == pygame.QUIT:
                return
            if event.type == NEW_DROP:
                drops.append(pygame.Rect(random.randrange(WIDTH - 24), -24, 24, 24))
        bucket.move(seconds)
        for drop in list(drops):
            drop.y += round(360 * seconds)
            if drop.colliderect(bucket.rect):
                bucket.score += 1
                drops.remove(drop)
            elif drop.top > HEIGHT:
                lives -= 1
                drops.remove(drop)
        screen.fill("midnightblue")
        pygame.draw.rect(screen, "orange", bucket.rect, border_radius=6)
        for drop in drops:
            pygame.draw.ellipse(screen, "skyblue", drop)
        screen.blit(font.render(f"Score {bucket.score}   Lives {lives}", True, "white"), (10, 10))
        pygame.display.flip()


if __name__ == "__main__":
    main()
