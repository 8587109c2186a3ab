#!/usr/bin/env ruby
# Lines arrive sorted by key, so each word's lines are neighbours.
STDIN.each_line.lazy.map { |line| line.chomp.split("\t") }.chunk(&:first).each do |word, pairs|
  puts "#{word}\t#{pairs.sum { |_, count| count.to_i }}"
end
